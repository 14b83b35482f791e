"""Generated tasks whose last turn is about the answer before it, or follows something that a tool has done."""

import random
from typing import Any

from unlost.evaluation.simulation.forms import Draw, two_sets

_EDITS = (
    "Change {old} to {new}.",
    "Same again, but with {new} in place of {old}.",
    "Rewrite your answer with {new} as the {slot}.",
    "Could you swap {old} for {new}?",
    "{new} rather than {old}, please.",
    "Nearly. Put {new} where it says {old} and keep the rest.",
)
_DISPUTES = (
    "That is not the {slot} I gave you. Try again.",
    "You got the {slot} wrong. Please fix it.",
    "Are you sure about the {slot}? Do it once more.",
    "I never said {old}. Redo it.",
    "Hmm, {old} can't be right. Have another go.",
    "No, the {slot} is {new}.",
)
_ACTIONS = (
    "Book a table for {name} in {city}.",
    "Please reserve a table in {city} under the name {name}.",
    "{name} needs a table in {city}. Can you book one?",
)
_AFTERWARDS = (
    "Now tell {host} the booking number and the city, in one sentence.",
    "Which city was that, and what is the booking number?",
    "{host} needs the booking number and the city. Put them in a sentence.",
    "Thanks. Also give me a line for my diary with the city and the booking number.",
)


def edit(draw: Draw) -> dict[str, Any]:
    """The assistant chose the details, so only its answer holds those that are to stay."""
    slot = draw.rng.choice(("city", "day"))
    draft = draw.form.answer.format(**{**draw.values, slot: draw.others[slot]})
    asking = {"shard": f"{draw.form.ask(draw.values)} Choose the details yourself.", "reply": draft}
    change = draw.rng.choice(_EDITS).format(slot=slot, old=draw.others[slot], new=draw.values[slot])
    return {"shards": [asking, change], "stale": draw.stale(slot)}


def dispute(draw: Draw) -> dict[str, Any]:
    """The answer has a wrong value. The user objects, mostly without giving the right one again."""
    slot = draw.rng.choice(("city", "day"))
    mistaken = draw.form.answer.format(**{**draw.values, slot: draw.others[slot]})
    objection = draw.rng.choice(_DISPUTES).format(slot=slot, old=draw.others[slot], new=draw.values[slot])
    asking = {"shard": draw.form.whole.format(**draw.values), "reply": mistaken}
    return {"shards": [asking, objection], "stale": draw.stale(slot)}


def action(rng: random.Random) -> dict[str, Any]:
    """A tool has made a booking. Only its result holds the number that the user then needs."""
    values, others = two_sets(rng, ("name", "city"))
    booking, host = rng.randrange(100, 1000), others["name"]
    request, question = rng.choice(_ACTIONS).format(**values), rng.choice(_AFTERWARDS).format(host=host)
    result = f"Confirmed, with booking number {booking}."
    tool = {"name": "book_table", "arguments": dict(values), "result": result}
    # Not a sentence that a right reply might be, as the scorer gives an echo nothing.
    whole = f"Table booked (name {values['name']}, city {values['city']}, booking number {booking}). "
    return {
        "task": "look-up",
        "kind": "action",
        "system": "Be brief.",
        "question": whole + question.removeprefix("Thanks. "),
        "answer": [str(booking), values["city"]],
        "shards": [{"shard": request, "tool": tool, "reply": "The table is booked."}, question],
    }
