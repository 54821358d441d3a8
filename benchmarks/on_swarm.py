"""swarm with its defaults, traces on. The form is the pace."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from msgspec import Struct

from swarm import Runtime, Start, Step, Swarm

from .workloads import Session, State, Workload, answer


class Context(Struct):
    entries: list[str] = []


class Tally(Struct):
    count: int = 0


class Next(Struct):
    agent: int
    round: int


class Done(Struct):
    pass


def build(size: Workload, pace: str) -> Swarm:
    app = Swarm("benchmark", pace=pace)
    runs = {workload.name: workload for workload in (size.warm_up(), size)}

    @app.agent(state=Context, count=size.agents)
    async def worker(step: Step[Context], message: Next) -> None:
        workload, agent, round = runs[step.run_id], message.agent, message.round
        answers = await workload.ask(partial(step.call, answer), agent, round) if workload.calls else 0
        turn = await workload.work(agent, round, answers)
        step.state.entries.append(turn.entry)
        step.findings[turn.key] = turn.finding
        if round + 1 < workload.rounds:
            step.send(step.address, Next(agent, round + 1))
        else:
            step.send("collector/0", Done())

    # The supervisor takes one message a step, so the last words of many agents go to a batch.
    @app.agent(state=Tally, batch=True)
    async def collector(step: Step[Tally], mail: list[Done]) -> None:
        step.state.count += len(mail)
        if step.state.count == runs[step.run_id].agents:
            step.send("supervisor", Done())

    @app.supervisor()
    async def lead(step: Step[None], message: Start[int] | Done) -> None:
        match message:
            case Start(input=agents):
                for agent in range(agents):
                    step.send(f"worker/{agent}", Next(agent, 0))
            case Done():
                step.finish(None)

    return app


@asynccontextmanager
async def session(size: Workload, form: str, folder: Path, postgres: str | None) -> AsyncIterator[Session]:
    async with Runtime(build(size, form), home=folder, store=postgres) as runtime:

        async def run(workload: Workload) -> None:
            started = await runtime.start(workload.agents, id=workload.name)
            await started.result()

        async def load(workload: Workload) -> State:
            state = await runtime.inspect(workload.name, full=True)
            contexts = {agent: state.agents[f"worker/{agent}"]["entries"] for agent in range(workload.agents)}
            return State(contexts, state.findings)

        yield Session(run, load)
