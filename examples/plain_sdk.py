"""A provider's own SDK behind `step.call`: no agent framework is needed.

    export OPENAI_API_KEY=...
    swarm run examples/plain_sdk.py:app --input '["Why is the sky blue?", "Why is the sea salty?"]' --budget 0.10

For a local server, set OPENAI_BASE_URL, and MODEL to its model's name.
"""

import os
from collections.abc import AsyncIterator

import openai

import swarm
from swarm import Results, Start, Step, Swarm

MODEL = os.environ.get("MODEL", "gpt-4o-mini")
USD_IN, USD_OUT = 0.15e-6, 0.60e-6  # for each token of gpt-4o-mini; put your model's here

app = Swarm("plain-sdk")


@app.lifespan
async def connect() -> AsyncIterator[openai.AsyncOpenAI]:
    """The client holds the key, so it is a resource, and never an argument or a part of a state."""
    if not os.environ.get("OPENAI_API_KEY"):
        raise swarm.Refused("set OPENAI_API_KEY; for a local server, to any word")
    async with openai.AsyncOpenAI(max_retries=4) as client:  # the SDK retries a 429 or a 5xx, and heeds Retry-After
        yield client


async def complete(model: str, prompt: str) -> str:
    """The model is an argument because a record answers only a call with the same arguments."""
    client: openai.AsyncOpenAI = swarm.resources()
    try:
        reply = await client.chat.completions.create(
            model=model, messages=[{"role": "user", "content": prompt}], max_completion_tokens=200
        )
    except openai.AuthenticationError:
        # A step's error is stored, and the provider's own words may quote the key.
        raise swarm.Fail("the provider refused the key; set OPENAI_API_KEY") from None
    if usage := reply.usage:
        usd = usage.prompt_tokens * USD_IN + usage.completion_tokens * USD_OUT
        swarm.spend(usd, model=model, input_tokens=usage.prompt_tokens, output_tokens=usage.completion_tokens)
    return reply.choices[0].message.content or ""


@app.agent(count=4)
async def writer(step: Step[None], question: str) -> str:
    draft = await step.call(complete, MODEL, question)
    return await step.call(complete, MODEL, f"Say this in one sentence:\n\n{draft}")  # a kill here keeps the draft


@app.supervisor()
async def lead(step: Step[None], message: Start[list[str]] | Results[str]) -> None:
    match message:
        case Start(input=questions):
            step.assign(writer, questions)
        case Results(tasks=questions, values=answers):
            step.finish(dict(zip(questions, answers, strict=True)))
