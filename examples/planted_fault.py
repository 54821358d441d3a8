"""An app with a planted fault. It works whenever it runs undisturbed, and a kill-test finds what is wrong with it.

    swarm chaos examples/planted_fault.py:app       # finds the global
    swarm chaos examples/planted_fault.py:mended    # finds nothing

The clerk numbers invoices from a global. A kill resets the global, so the resumed run gives out the same numbers again.
The mended clerk keeps its count in `step.state`, which is in every checkpoint.
"""

from msgspec import Struct

from swarm import Results, Start, Step, Swarm

CUSTOMERS = ["Ada", "Brian", "Chen", "Dara", "Emil"]

app = Swarm("invoices")
mended = Swarm("invoices")

last_number = 0


@app.agent()
async def clerk(step: Step[None], customer: str) -> int:
    global last_number  # the fault
    last_number += 1
    step.findings[f"invoice/{customer}"] = last_number
    return last_number


class Book(Struct):
    last_number: int = 0


@mended.agent(state=Book)
async def careful_clerk(step: Step[Book], customer: str) -> int:
    step.state.last_number += 1
    step.findings[f"invoice/{customer}"] = step.state.last_number
    return step.state.last_number


@app.supervisor()
async def lead(step: Step[None], message: Start[None] | Results[int]) -> None:
    if isinstance(message, Start):
        step.assign(clerk, CUSTOMERS)
    else:
        step.finish(message.values)


@mended.supervisor()
async def careful_lead(step: Step[None], message: Start[None] | Results[int]) -> None:
    if isinstance(message, Start):
        step.assign(careful_clerk, CUSTOMERS)
    else:
        step.finish(message.values)
