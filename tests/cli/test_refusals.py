import json
import os

import pytest

FITS = ["--input", '{"do": "nothing"}']


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "missing.py:app"], "no file missing.py"),
        (["run", "missing:app"], "no module 'missing'"),
        (["run", "desk.py"], "desk.py:app"),
        (["run", "desk.py:charge"], "not a Swarm; try desk.py:app"),
        (["run", "desk.py:app"], "--input"),
        (["run", "desk.py:app", "--input", "{do}"], "not JSON"),
        (["run", "desk.py:app", "--input", '{"do": "x", "txet": ""}'], "txet"),
        (["run", "desk.py:app", "--input", "[" * 50_000], "nested"),
        (["run", "desk.py:app", "--input-file", "missing.json"], "missing.json"),
        (["run", "desk.py:app", *FITS, "--id", "../up"], "cannot be a run's id"),
        (["run", "desk.py:app", *FITS, "--budget", "nan"], "budget"),
        (["run", "desk.py:app", *FITS, "--home", "desk.py"], "writable folder"),
        (["run", "desk.py:app", "--imput", "1"], "--input"),
        (["resume", "--app", "desk.py:app"], "holds no runs"),
        (["fork", "r", "--set", "findings.x"], "PATH=JSON"),
        (["inspect"], "holds no runs"),
        (["demo", "nowhere"], "nowhere"),
        (["insepct"], "swarm inspect"),
    ],
    ids=lambda value: value if isinstance(value, str) else value[0],
)
def test_a_refusal_names_its_cause_and_changes_nothing(desk, arguments, cause):
    done = desk.swarm(*arguments, "--json")
    assert done.returncode == 2
    assert cause in done.stderr
    assert cause in json.loads(done.stdout)["error"]
    assert "Traceback" not in done.stderr
    assert os.listdir(desk.path) == ["desk.py"]  # noqa: PTH208


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("import nothing_such", "ModuleNotFoundError"),
        ("def (", "SyntaxError"),
        ("raise SystemExit(0)", "SystemExit"),
        ("from desk import app\n@app.lifespan\nasync def life():\n    yield 1 / 0", "ZeroDivisionError"),
    ],
)
def test_an_app_that_raises_as_it_loads_shows_the_users_own_traceback(desk, source, error):
    path = desk.write("broken.py", source)
    done = desk.swarm("run", "broken.py:app")
    assert done.returncode == 2
    assert error in done.stderr
    assert f'File "{path}"' in done.stderr
    assert "_cli" not in done.stderr
    assert not desk.home.exists()


@pytest.mark.skipif(os.geteuid() == 0, reason="root can write anywhere")
def test_a_read_only_home_is_refused(desk):
    desk.home.mkdir(0o555)
    assert "writable" in desk.json(*desk.order("nothing"), exits=2)["error"]
