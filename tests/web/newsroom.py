"""An app that does all that the page can show: calls that cost, a retry, live text, an approval and a payment."""

import asyncio
import random
from pathlib import Path

from msgspec import Struct

import swarm
from swarm import Results, Start, Step, Swarm

app = Swarm("newsroom")


class Brief(Struct):
    topic: str
    sources: int = 3
    seconds: float = 0.0  # about how long a call takes
    gate: str | None = None  # the writer waits for this file
    needs: str | None = None  # the writer fails without this file


class Notes(Struct):
    read: list[str] = []
    words: int = 0


class Desk(Struct):
    brief: Brief | None = None


async def work(what: str, seconds: float, usd: float) -> int:
    dice = random.Random(what)
    await asyncio.sleep(seconds * dice.uniform(0.3, 1.5))
    swarm.spend(usd=usd, model="small", input_tokens=dice.randrange(900, 4000), output_tokens=dice.randrange(90, 400))
    return dice.randrange(300, 3000)


async def draft(brief: Brief) -> str:
    swarm.emit(f"Drafting {brief.topic}")
    while brief.gate and not Path(brief.gate).exists():
        await asyncio.sleep(0.02)
    if brief.needs and not Path(brief.needs).exists():
        raise swarm.Fail(f"{brief.needs} is missing")
    await work(brief.topic, brief.seconds * 2, 0.25)
    return f"All about {brief.topic}"


async def publish(headline: str) -> str:
    return "published"


@app.agent(state=Notes, count=6, backoff=0.05)
async def reader(step: Step[Notes], task: tuple[str, float]) -> int:
    source, seconds = task
    words = await step.call(work, source, seconds, 0.02)
    if source == "source-2" and step.attempt == 1:
        raise TimeoutError("the source was slow to answer")
    await step.call(work, f"summary of {source}", seconds / 2, 0.01)
    step.state.read.append(source)
    step.state.words += words
    step.findings[f"words/{source}"] = words
    return words


@app.agent()
async def writer(step: Step[None], brief: Brief) -> None:
    headline = await step.call(draft, brief)
    tone = step.findings.get("tone", "plain")
    decision = await step.approval(f"Publish {brief.topic}?", {"headline": headline, "tone": tone, "id": 2**63 + 1})
    outcome = await step.call_once(publish, decision.payload["headline"]) if decision else "spiked"
    step.findings["story"] = {**decision.payload, "outcome": outcome}
    step.send("supervisor", outcome)


@app.supervisor(state=Desk)
async def editor(step: Step[Desk], message: Start[Brief] | Results[int] | str) -> None:
    match message:
        case Start(input=brief):
            step.state.brief = brief
            step.assign(reader, [(f"source-{n}", brief.seconds) for n in range(min(brief.sources, 50))])
        case Results():
            step.send("writer/0", step.state.brief)
        case str():
            step.finish({"outcome": message, "story": step.findings.get("story")})
