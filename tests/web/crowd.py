"""An app that makes a large run: every agent steps once, then three batons go round, one checkpoint a hop."""

from msgspec import Struct

import swarm
from swarm import Start, Step, Swarm

app = Swarm("crowd")


class Size(Struct):
    agents: int
    checkpoints: int


class Baton(Struct):
    agents: int
    hops: int


class Tally(Struct):
    held: int = 0
    last: int = 0


async def think(hops: int) -> int:
    swarm.spend(usd=0.001)
    return hops


@app.agent(state=Tally, spawn=True)
async def runner(step: Step[Tally], baton: Baton) -> None:
    me = int(step.address.partition("/")[2])
    step.state.held += 1
    step.state.last = await step.call(think, baton.hops)
    step.findings[f"held/{me}"] = step.state.held
    if baton.hops:
        step.send(f"runner/{(me + 1) % baton.agents}", Baton(baton.agents, baton.hops - 1))
    elif me == 0 and step.sender != "supervisor":
        step.send("supervisor", "done")


@app.supervisor()
async def lead(step: Step[None], message: Start[Size] | str) -> None:
    if isinstance(message, str):
        return step.finish(message)
    agents, hops = message.input.agents, message.input.checkpoints - 3
    carriers = {(agents * n // 3 - hops) % agents for n in range(3)}  # the first ends at runner/0
    for n in range(agents):
        step.send(f"runner/{n}", Baton(agents, hops if n in carriers else 0))
    return None
