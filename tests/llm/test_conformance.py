"""pydantic-ai's own suite for durability engines."""

import asyncio

import pytest
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

from swarm import Runtime, Start, Step, Swarm
from swarm._driver.calls import Calls
from swarm.llm import Durable


class Engine:
    """The suite recovers a run after it has ended. Here that is a recorded replay, which matches as a resume does."""

    name = "swarm"

    def __init__(self, home, monkeypatch):
        self.home = home
        self.app = app = Swarm("conformance")
        self.stop_at = None
        call = Calls.call

        async def watched(calls, request):
            if len(self.units) == self.stop_at:
                self.stopped.set()
                await asyncio.Future()
            result = await call(calls, request)
            self.units.append(request.name)
            return result

        monkeypatch.setattr(Calls, "call", watched)

        @app.supervisor(retries=0)
        async def lead(step: Step[None], message: Start[str]) -> None:
            self.units = []
            running = asyncio.ensure_future(self.agent.run(message.input))
            await asyncio.wait(
                [running, stop := asyncio.ensure_future(self.stopped.wait())], return_when="FIRST_COMPLETED"
            )
            stop.cancel()
            running.cancel()
            [outcome] = await asyncio.gather(running, return_exceptions=True)
            self.output = getattr(outcome, "output", outcome)
            step.finish()

    def durability(self):
        return Durable()

    async def run(self, agent, prompt):
        self.agent = agent
        return await self._finish(lambda runtime: runtime.start(prompt))

    async def recover(self, run, *, after=None):
        if after is not None:  # a replay that stops there holds just that much of the record
            run = await self._finish(lambda runtime: runtime.replay(run.id, recorded=True), stop_at=after)
        recovered = await self._finish(lambda runtime: runtime.replay(run.id, recorded=True))
        assert self.state.reused_calls == len(run.units)
        return recovered

    async def _finish(self, start, stop_at=None):
        self.stop_at, self.stopped = stop_at, asyncio.Event()
        async with Runtime(self.app, home=self.home) as runtime:
            self.state = await (await start(runtime)).wait()
        assert self.state.status == "completed"
        return EngineRun(self.state.id, self.output, self.units)


class TestSwarm(DurableEngineSuite):
    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture
    def engine(self, tmp_path, monkeypatch):
        return Engine(tmp_path / ".swarm", monkeypatch)
