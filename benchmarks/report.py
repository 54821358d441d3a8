"""The table and the chart."""

from collections.abc import Sequence
from pathlib import Path

from . import page
from .targets import Row
from .workloads import Workload

NAMES = {"swarm": "swarm", "langgraph": "LangGraph", "dbos": "DBOS", "floor": "floor"}
COLOURS = {"swarm": "#0072b2", "langgraph": "#e69f00", "dbos": "#009e73", "floor": "#bbbbbb"}


def speed(workload: Workload, seconds: float) -> tuple[float, str]:
    if workload.median_sleep:
        return seconds / workload.ideal(barrier=False), "times the no-barrier ideal"
    if workload.calls:
        return workload.steps * workload.calls / seconds, "calls/s"
    return workload.steps / seconds, "steps/s"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.2f}"


def table(rows: Sequence[Row], *, disk: bool) -> str:
    header = ["workload", "system", "form", "time", "spread", "speed", "peak memory", "load"]
    lines = []
    for workload, system, form, median, spread in rows:
        value, unit = speed(workload, median.seconds)
        line = [workload.name, NAMES[system], f"`{form}`", f"{median.seconds:.3f} s", f"{spread:.0%}"]
        line += [f"{number(value)} {unit}", f"{median.peak_bytes / 1e6:.0f} MB", f"{median.load_seconds * 1e3:.0f} ms"]
        lines.append([*line, f"{median.disk_bytes / workload.payload_bytes:.2f}"] if disk else line)
    return page.table([*header, "disk / payload"] if disk else header, lines)


def chart(rows: Sequence[Row], path: Path) -> None:
    """A panel for each workload, on a linear scale, with each system in its fastest form."""
    import matplotlib
    from matplotlib.figure import Figure

    workloads = list(dict.fromkeys(row.workload for row in rows))
    figure = Figure(figsize=(7.5, 1.2 * len(workloads)), layout="constrained")
    for axes, workload in zip(figure.subplots(len(workloads), squeeze=False).flat, workloads, strict=True):
        fastest: dict[str, float] = {}
        for row in rows:
            if row.workload == workload:
                fastest[row.system] = min(row.median.seconds, fastest.get(row.system, row.median.seconds))
        values, units = zip(*(speed(workload, seconds) for seconds in fastest.values()), strict=True)
        bars = axes.barh([NAMES[system] for system in fastest], values, color=[COLOURS[system] for system in fastest])
        axes.bar_label(bars, [number(value) for value in values], padding=3)
        better = "lower" if workload.median_sleep else "higher"
        axes.set_title(f"{workload.name}: {units[0]} ({better} is better)", loc="left", fontsize=10, weight="bold")
        axes.set(xticks=[], xlim=(0, max(values) * 1.12))
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    # The same figures give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "swarm", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
