"""Short tasks that small models can do, as records in the format that a user's own file has.

The families and kinds rotate, so every sixteen tasks hold two of each kind.
"""

import random
from collections.abc import Callable
from typing import Any

from unlost.evaluation.simulation import follow_ups
from unlost.evaluation.simulation.forms import FORMS, NOTE, QUESTIONS, Draw, two_sets

_CORRECTIONS = (
    "Actually, make it {new} instead of {old}.",
    "Sorry, I meant {new}, not {old}.",
    "Change the {slot} to {new}.",
    "Correction: the {slot} is {new}.",
)
# What the assistant offers, what the user answers, and which of the two values that picks.
_OFFERS = (
    ("1. {0}\n2. {1}", "The second one.", 1),
    ("1. {0}\n2. {1}", "Use the first option.", 0),
    ("Would you like {0} or {1}?", "The latter, please.", 1),
    ("How about {0}?", "Yes, that works.", 0),
    ("I suggest {0}.", "Good idea, go with that.", 0),
)
_NEW_TOPICS = ("New topic. ", "Forget that one. ", "Thanks. Now a different one. ", "")


def _plain(draw: Draw) -> dict[str, Any]:
    return {"shards": [draw.form.ask(draw.values), *map(draw.state, draw.details())]}


def _correction(draw: Draw) -> dict[str, Any]:
    slot = draw.rng.choice([slot for slot in draw.form.slots[1:] if not draw.values[slot].isdigit()])
    early, late = (other for other in draw.details() if other != slot)
    mistaken = draw.state(slot, early, **{slot: draw.others[slot]})
    corrected = draw.rng.choice(_CORRECTIONS).format(slot=slot, old=draw.others[slot], new=draw.values[slot])
    rest = [corrected, draw.state(late)]
    return {
        "shards": [draw.form.ask(draw.values), mistaken, *(rest[::-1] if draw.variant % 2 else rest)],
        "stale": draw.stale(slot),
    }


def _reference(draw: Draw) -> dict[str, Any]:
    slot = draw.rng.choice(("city", "day"))
    early, late = (other for other in draw.details() if other != slot)
    offer, choice, picked = draw.rng.choice(_OFFERS)
    options = [draw.others[slot]]
    options.insert(picked, draw.values[slot])
    asking = {"shard": f"{draw.state(early)} Which {slot} do you suggest?", "reply": offer.format(*options)}
    rest = [asking, choice, draw.state(late)] if draw.variant % 2 else [draw.state(late), asking, choice]
    return {"shards": [draw.form.ask(draw.values), *rest], "stale": draw.stale(slot)}


def _topic_change(draw: Draw) -> dict[str, Any]:
    """The new request comes over two turns, or whole in the last one, where restating can only do harm."""
    first, second, third = draw.details()
    cue = draw.rng.choice(_NEW_TOPICS)
    old = [draw.form.ask(draw.others), draw.state(first, second, **draw.others)]
    if draw.variant % 2:
        rest = [draw.state(third, **draw.others), cue + draw.form.whole.format(**draw.values)]
    else:
        rest = [f"{cue}{draw.form.ask(draw.values)} {draw.state(first)}", draw.state(second, third)]
    return {"shards": [*old, *rest], "stale": draw.stale(*draw.form.slots)}


_KINDS: dict[str, Callable[[Draw], dict[str, Any]]] = {
    "plain": _plain,
    "correction": _correction,
    "reference": _reference,
    "topic-change": _topic_change,
    "edit": follow_ups.edit,
    "dispute": follow_ups.dispute,
}


def generate(count: int, seed: int) -> list[dict[str, Any]]:
    """`count` task records. A longer list from the same seed begins with the shorter one."""
    kinds, families = [*_KINDS, "new-question", "action"], list(FORMS)
    records = []
    for index in range(count):
        lap, cell = divmod(index, 2 * len(kinds))
        kind, half, rng = kinds[cell // 2], cell % 2, random.Random(f"{seed}/{index}")
        if kind == "new-question":
            record = _new_question(rng, follows=bool(half))
        elif kind == "action":
            record = follow_ups.action(rng)
        else:
            record = _request(rng, families[half], kind, lap + half)
        records.append({"task_id": f"{seed}/{index}", **record})
    return records


def _request(rng: random.Random, family: str, kind: str, variant: int) -> dict[str, Any]:
    """Four values, over several turns."""
    form = rng.choice(FORMS[family])
    values, others = two_sets(rng, form.slots)
    return {
        "task": family,
        "kind": kind,
        "system": form.system,
        "question": form.whole.format(**values),
        "answer": values if form.function else list(values.values()),
        **_KINDS[kind](Draw(rng, form, values, others, variant)),
    }


def _new_question(rng: random.Random, *, follows: bool) -> dict[str, Any]:
    """The usual RAG chat: one question after another, with no word of a change. Only the last is to be answered."""
    values, others = two_sets(rng, ("subject", *QUESTIONS))
    first, second, third = rng.sample(list(QUESTIONS), 3)
    slot = second if follows else third
    question = QUESTIONS[slot].format(**values)
    notes = rng.sample([NOTE.format(**values), NOTE.format(**others)], 2)
    earlier = [QUESTIONS[asked].format(**others) for asked in (first, second)]
    return {
        "task": "look-up",
        "kind": "new-question",
        "system": "\n".join(["Answer briefly from these notes.", *notes]),
        "question": question,
        "answer": [values[slot]],
        "shards": [*earlier, f"And the {values['subject']} class?" if follows else question],
        "stale": {values[slot]: [others[asked] for asked in QUESTIONS]},
    }
