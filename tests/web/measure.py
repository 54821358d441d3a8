"""How quick the page is on a run of 1,000 agents and 10,000 checkpoints: `python -m tests.web.measure [FOLDER]`."""

import json
import statistics
import sys
import tempfile
from pathlib import Path

from tests.support import Project
from tests.web.browser import HERE, Served, chromium

AGENTS, CHECKPOINTS = 1_000, 10_000

# Each is timed inside the page, up to the frame that shows it.
_PRELUDE = """
const one = (selector) => document.querySelector(selector);
const frame = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
const until = async (holds) => { do await frame(); while (!holds()); };
const press = (key) => one(".lanes").dispatchEvent(new KeyboardEvent("keydown", { key }));
"""
_CASES = {
    "open the run, to its last checkpoint's content": """
        location.hash = "#/runs/big";
        await until(() => one(".content")?.dataset.checkpoint);""",
    "then the rest of its history and events": """
        await until(() => one(".timeline").ariaBusy === "false");""",
    "move the slider to a far checkpoint": """
        const at = 1 + ((round * 3797 + 2500) % 9999);
        Object.assign(one("[type=range]"), { value: at }).dispatchEvent(new Event("input"));
        await until(() => one(".content").dataset.checkpoint == at);""",
    "scroll the timeline": "one('.lanes').scrollTop = 9000; await frame();",
    "zoom the timeline": "press('+'); await frame();",
}


def measure(folder):
    project = Project(folder)
    size = json.dumps({"agents": AGENTS, "checkpoints": CHECKPOINTS})
    made = project.spawn("run", f"{HERE}/crowd.py:app", "--input", size, "--id", "big", "--json")
    run = json.loads(made.communicate()[0])
    print(f"{AGENTS:,} agents, {run['checkpoint']:,} checkpoints, {run['steps']:,} steps; the median of 5")
    taken = {name: [] for name in _CASES}
    try:
        with Served(project, "crowd") as served, chromium() as browser:
            for round in range(5):
                page = browser.new_page(viewport={"width": 1360, "height": 900})
                page.goto(served.link)
                page.get_by_role("link", name="big").wait_for()
                for name, script in _CASES.items():
                    body = f"{_PRELUDE} const began = performance.now(); {script} return performance.now() - began;"
                    taken[name].append(page.evaluate(f"async (round) => {{ {body} }}", round))
                page.close()
    finally:
        project.close()
    for name, times in taken.items():
        print(f"{statistics.median(times):7.0f} ms  {name}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        measure(Path(sys.argv[1] if sys.argv[1:] else scratch))
