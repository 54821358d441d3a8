import json

import pytest

APP = """
from swarm import Start, Step, Swarm
{imports}
app = Swarm("small")

@app.supervisor()
async def lead(step: Step[None], message: Start[None]) -> None:
    step.finish(WORD)
"""


@pytest.mark.parametrize(
    ("file", "reference", "imports"),
    [
        ("apps/small.py", "apps/small.py:app", "from sibling import WORD\nimport top"),
        ("apps/small.py", "apps.small:app", "from apps.sibling import WORD"),
        ("package/small.py", "package/small.py:app", "from .sibling import WORD"),
        ("apps/json.py", "apps/json.py:app", "import json\nWORD = json.loads('\"found\"')"),
    ],
)
def test_an_app_finds_its_imports_and_resumes_from_any_folder(project, file, reference, imports):
    for name in ("apps/sibling.py", "package/sibling.py", "package/__init__.py", "top.py", "elsewhere/empty"):
        project.write(name, "WORD = 'found'")
    project.write(file, APP.format(imports=imports))
    project.write("apps/colorsys.py", "raise ImportError('this is not the one that rich needs')")
    assert project.swarm("run", reference, "--detach").returncode == 0
    done = project.swarm("resume", "--json", cwd=project.path / "elsewhere", env={"SWARM_HOME": str(project.home)})
    assert json.loads(done.stdout).get("result") == "found", done.stderr


def test_a_moved_app_is_asked_for_unless_the_run_has_completed(desk):
    desk.json(*desk.order("nothing"), "--detach")
    (desk.path / "desk.py").rename(desk.path / "moved.py")
    assert "--app" in desk.json("resume", exits=2)["error"]
    desk.json("resume", "--app", "moved.py:app")
    (desk.path / "moved.py").unlink()
    assert desk.json("resume")["status"] == "completed"


def test_a_folder_without_the_llm_extra_is_refused_with_the_remedy(project):
    project.write("absent/sitecustomize.py", "import sys\nsys.modules['pydantic_ai'] = None")
    for arguments in (["run", "absent/"], ["init", "--llm"]):
        assert "pip install" in project.json(*arguments, exits=2, env={"PYTHONPATH": "absent"})["error"]
    assert not project.home.exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_input_file_as_windows_saves_it_is_read(desk, encoding):
    (desk.path / "input.json").write_bytes('{\r\n"do": "nothing",\r\n"text": "café"\r\n}\r\n'.encode(encoding))
    assert desk.json("run", "desk.py:app", "--input-file", "input.json")["result"] == "café"
