"""The forms in which each system can do a workload, and the best of them. Each system's module explains its forms.

`python -m benchmarks --all-forms` measures them all. A form must let agents run at once, so none is a plain loop.
"""

from .workloads import Workload

BEST = {
    "langgraph": {
        "wide": ["fanout+sync"],
        "wider": ["fanout+sync"],
        "chain": ["send+sync"],
        "long": ["nodes+sync", "nodes+sync+snapshots"],  # the first runs faster, the second loads faster
        "stragglers": ["tasks"],
        "calls": ["send"],
        "calls-gathered": ["send"],
    },
    "dbos": {
        "wide": ["threads+pool1+max4"],
        "wider": ["threads+pool1+max4"],
        "chain": ["threads+pool1"],
        "long": ["threads+pool1+max4"],
        "stragglers": ["threads+pool1"],
        "calls": ["agents+pool1", "threads+pool1+max4"],
        "calls-gathered": ["agents+pool1"],
    },
}
BEST_ON_POSTGRES = ["threads+pool4", "threads+max4"]


def forms(system: str, workload: Workload, *, every: bool, postgres: bool) -> list[str]:
    if system == "floor":
        return [] if workload.calls else ["rounds"]  # it records no calls
    if system == "swarm":
        return ["lockstep", "flow"] if every or workload.median_sleep else ["lockstep"]
    if not every and not postgres:
        return BEST[system][workload.name]
    if system == "langgraph":
        graphs = [shape + option for shape in ("send", "fanout", "nodes") for option in ("", "+sync")]
        return [*graphs, "nodes+sync+snapshots", "tasks"]
    if not every and not workload.gathered:
        return BEST_ON_POSTGRES
    # On PostgreSQL, DBOS keeps a connection for LISTEN, so a pool of one never frees up.
    pool = "+pool4" if postgres else "+pool1"
    shapes = ["agents"] + ["rounds"] * (not workload.calls) + ["threads"] * (not workload.gathered)
    return [shape + option for shape in shapes for option in ("", "+max4", pool, f"{pool}+max4", f"{pool}+pickle")]
