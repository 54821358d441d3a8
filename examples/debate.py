"""A debate by mail among agents that each care about something else. It needs no model.

    swarm run examples/debate.py:app

Each turn, every debater tells the others which option it backs, and why. Having heard them, it gives a little more
weight to what they care about. The chair ends the debate when all agree, or by a vote when the turns run out. To debate
with a model, ask it in `choose`: that is a recorded call, so a kill costs no answer that was already paid for.
"""

from collections import Counter

from msgspec import Struct

from swarm import Fail, Start, Step, Swarm

app = Swarm("debate")

OPENNESS = 0.2  # how much weight a debater adds to a concern each time that it hears it


class Motion(Struct):
    question: str
    options: dict[str, dict[str, float]]  # how well each option meets each concern; there is a debater for each concern
    turns: int = 8


class Floor(Struct):
    """The chair's call for the next speech."""

    turn: int


class Speech(Struct):
    turn: int
    concern: str
    backs: str
    reason: str


class Mind(Struct):
    weights: dict[str, float] = {}


class Verdict(Struct):
    question: str
    decision: str
    unanimous: bool
    transcript: list[str]


SAMPLE = Motion(
    "Where should the new service keep its data?",
    {
        "SQLite": {"cost": 9, "scale": 2, "safety": 6},
        "PostgreSQL": {"cost": 6, "scale": 7, "safety": 9},
        "Cassandra": {"cost": 2, "scale": 10, "safety": 5},
    },
)


def concerns(motion: Motion) -> list[str]:
    return sorted({concern for scores in motion.options.values() for concern in scores})


def seat(motion: Motion, concern: str) -> str:
    return f"debater/{concerns(motion).index(concern)}"


def choose(motion: Motion, weights: dict[str, float]) -> tuple[str, str]:
    """The best option for one who has these weights, and the reason."""
    merit = {
        option: sum(weight * scores.get(concern, 0) for concern, weight in weights.items()) / sum(weights.values())
        for option, scores in motion.options.items()
    }
    best = max(merit, key=lambda option: merit[option])
    return best, f"it scores {merit[best]:.1f} on {', '.join(weights)}"


@app.agent(state=Mind, spawn=True, batch=True)
async def debater(step: Step[Mind], mail: list[Floor | Speech]) -> None:
    motion = step.findings.get("motion", SAMPLE, type=Motion)
    mine = next(concern for concern in concerns(motion) if seat(motion, concern) == step.address)
    weights = step.state.weights
    weights.setdefault(mine, 1.0)
    for message in mail:
        match message:
            case Speech(concern=concern):
                weights[concern] = weights.get(concern, 0.0) + OPENNESS
            case Floor(turn=turn):
                speech = Speech(turn, mine, *await step.call(choose, motion, weights))
                for listener in ["supervisor", *(seat(motion, other) for other in concerns(motion) if other != mine)]:
                    step.send(listener, speech)


class Minutes(Struct):
    votes: list[str] = []  # of this turn
    transcript: list[str] = []


@app.supervisor(state=Minutes)
async def chair(step: Step[Minutes], message: Start[Motion | None] | Speech) -> None:
    minutes = step.state
    match message:
        case Start(input=given):
            motion, turn = given or SAMPLE, 0
            if not concerns(motion):
                raise Fail("there is nothing to debate; give at least one option, with a score for some concern")
            step.findings["motion"] = motion
        case Speech(turn=turn):
            motion = step.findings.get("motion", SAMPLE, type=Motion)
            minutes.votes.append(message.backs)
            minutes.transcript.append(f"Turn {turn}, for {message.concern}: {message.backs}, as {message.reason}.")
            if len(minutes.votes) < len(concerns(motion)):
                return
            tally, minutes.votes = Counter(minutes.votes), []
            if len(tally) == 1 or turn >= motion.turns:
                step.finish(Verdict(motion.question, tally.most_common(1)[0][0], len(tally) == 1, minutes.transcript))
                return
    for concern in concerns(motion):
        step.send(seat(motion, concern), Floor(turn + 1))
