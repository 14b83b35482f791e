"""Short tasks that small models can do, as records in the format that a user's own file has.

The families and kinds rotate, so every ten tasks hold two of each kind.
"""

import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

Values = Mapping[str, str]

# Short, and none is a guess that models make unprompted, such as New York or John.
_NAMES = ("Maria", "Omar", "Priya", "Kenji", "Elena", "Tariq", "Ingrid", "Diego", "Amara", "Felix", "Nadia", "Hugo")
_CITIES = ("Leeds", "Oslo", "Lima", "Dublin", "Cairo", "Denver", "Perth", "Vienna", "Lisbon", "Seoul", "Austin", "Lyon")
_EVENTS = ("pottery", "chess", "salsa", "yoga", "baking", "guitar", "poetry", "karate", "knitting", "photography")
_POOLS = {
    "name": _NAMES,
    "host": _NAMES,
    "city": _CITIES,
    "subject": _EVENTS,
    "day": ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"),
    "guests": tuple("3456789"),
    "nights": tuple("3456789"),
}
_STATEMENTS = {
    "city": ("The city is {}.", "It is in {}."),
    "day": ("The day is {}.", "It is on {}."),
    "host": ("The host is {}.", "{} is the host."),
    "guests": ("There are {} guests.", "It is for {} guests."),
    "nights": ("The stay is {} nights.", "It is for {} nights."),
}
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
_QUESTIONS = {
    "city": "In which city is the {subject} class?",
    "day": "On which day is the {subject} class?",
    "host": "Who hosts the {subject} class?",
}
_NOTE = "The {subject} class is in {city} on {day}, hosted by {host}."
_NEW_TOPICS = ("New topic. ", "Forget that one. ", "Thanks. Now a different one. ", "")


@dataclass(frozen=True, slots=True)
class _Form:
    """One thing to ask for. `request` names the first slot, and `whole` all of them."""

    slots: tuple[str, ...]
    system: str
    request: str
    whole: str
    function: str | None = None

    def ask(self, values: Values) -> str:
        return self.request.format(**values)


def _call(function: str, count: str) -> _Form:
    return _Form(
        ("name", "city", "day", count),
        "Turn the request into one function call. Reply with the call only, like this:\n"
        f'{function}(name="...", city="...", day="...", {count}=0)',
        f"Write the {function} call for {{name}}.",
        f"Write the {function} call for {{name}} in {{city}} on {{day}} for {{{count}}} {count}.",
        function,
    )


_FORMS = {
    "data-to-text": (
        _Form(
            ("subject", "city", "day", "host"),
            "Be brief.",
            "Write one sentence announcing a {subject} class.",
            "Write one sentence announcing a {subject} class. It is in {city} on {day}, and the host is {host}.",
        ),
    ),
    "function-call": (_call("book_table", "guests"), _call("book_hotel", "nights")),
}


@dataclass(frozen=True, slots=True)
class _Draw:
    """What one task is made from: the right values, and a different value for each slot."""

    rng: random.Random
    form: _Form
    values: Values
    others: Values
    variant: int
    """Counts the tasks of one family and kind, so that a kind's variants take turns."""

    def state(self, *slots: str, **replaced: str) -> str:
        values = {**self.values, **replaced}
        return " ".join(self.rng.choice(_STATEMENTS[slot]).format(values[slot]) for slot in slots)

    def details(self) -> list[str]:
        return self.rng.sample(self.form.slots[1:], 3)

    def stale(self, *slots: str) -> dict[str, list[str]]:
        return {self.values[slot]: [self.others[slot]] for slot in slots}


def _plain(draw: _Draw) -> dict[str, Any]:
    return {"shards": [draw.form.ask(draw.values), *map(draw.state, draw.details())]}


def _correction(draw: _Draw) -> dict[str, Any]:
    slot = draw.rng.choice([slot for slot in draw.form.slots[1:] if not draw.values[slot].isdigit()])
    early, late = (other for other in draw.details() if other != slot)
    mistaken = draw.state(slot, early, **{slot: draw.others[slot]})
    corrected = draw.rng.choice(_CORRECTIONS).format(slot=slot, old=draw.others[slot], new=draw.values[slot])
    rest = [corrected, draw.state(late)]
    return {
        "shards": [draw.form.ask(draw.values), mistaken, *(rest[::-1] if draw.variant % 2 else rest)],
        "stale": draw.stale(slot),
    }


def _reference(draw: _Draw) -> dict[str, Any]:
    slot = draw.rng.choice(("city", "day"))
    early, late = (other for other in draw.details() if other != slot)
    offer, choice, picked = draw.rng.choice(_OFFERS)
    options = [draw.others[slot]]
    options.insert(picked, draw.values[slot])
    asking = {"shard": f"{draw.state(early)} Which {slot} do you suggest?", "reply": offer.format(*options)}
    rest = [asking, choice, draw.state(late)] if draw.variant % 2 else [draw.state(late), asking, choice]
    return {"shards": [draw.form.ask(draw.values), *rest], "stale": draw.stale(slot)}


def _topic_change(draw: _Draw) -> dict[str, Any]:
    """The new request comes over two turns, or whole in the last one, where restating can only do harm."""
    first, second, third = draw.details()
    cue = draw.rng.choice(_NEW_TOPICS)
    old = [draw.form.ask(draw.others), draw.state(first, second, **draw.others)]
    if draw.variant % 2:
        rest = [draw.state(third, **draw.others), cue + draw.form.whole.format(**draw.values)]
    else:
        rest = [f"{cue}{draw.form.ask(draw.values)} {draw.state(first)}", draw.state(second, third)]
    return {"shards": [*old, *rest], "stale": draw.stale(*draw.form.slots)}


_KINDS: dict[str, Callable[[_Draw], dict[str, Any]]] = {
    "plain": _plain,
    "correction": _correction,
    "reference": _reference,
    "topic-change": _topic_change,
}


def generate(count: int, seed: int) -> list[dict[str, Any]]:
    """`count` task records. A longer list from the same seed begins with the shorter one."""
    cells = [(family, kind) for kind in _KINDS for family in _FORMS]
    records = []
    for index in range(count):
        lap, cell = divmod(index, len(cells) + 2)
        number, variant = lap * len(cells) + cell, lap + cell % 2
        if cell < len(cells):
            record = _request(random.Random(f"{seed}/{number}"), *cells[cell], variant)
        else:
            record = _new_question(random.Random(f"{seed}/{number}/question"), follows=bool(cell % 2))
        records.append({"task_id": f"{seed}/{index}", **record})
    return records


def _request(rng: random.Random, family: str, kind: str, variant: int) -> dict[str, Any]:
    """Four values over four turns."""
    form = rng.choice(_FORMS[family])
    values, others = _two_sets(rng, form.slots)
    return {
        "task": family,
        "kind": kind,
        "system": form.system,
        "question": form.whole.format(**values),
        "answer": values if form.function else list(values.values()),
        **_KINDS[kind](_Draw(rng, form, values, others, variant)),
    }


def _new_question(rng: random.Random, *, follows: bool) -> dict[str, Any]:
    """The usual RAG chat: one question after another, with no word of a change. Only the last is to be answered."""
    values, others = _two_sets(rng, ("subject", *_QUESTIONS))
    first, second, third = rng.sample(list(_QUESTIONS), 3)
    slot = second if follows else third
    question = _QUESTIONS[slot].format(**values)
    notes = rng.sample([_NOTE.format(**values), _NOTE.format(**others)], 2)
    earlier = [_QUESTIONS[asked].format(**others) for asked in (first, second)]
    return {
        "task": "look-up",
        "kind": "new-question",
        "system": "\n".join(["Answer briefly from these notes.", *notes]),
        "question": question,
        "answer": [values[slot]],
        "shards": [*earlier, f"And the {values['subject']} class?" if follows else question],
        "stale": {values[slot]: [others[asked] for asked in _QUESTIONS]},
    }


def _two_sets(rng: random.Random, slots: tuple[str, ...]) -> tuple[Values, Values]:
    pairs = {slot: rng.sample(_POOLS[slot], 2) for slot in slots}
    return {slot: pair[0] for slot, pair in pairs.items()}, {slot: pair[1] for slot, pair in pairs.items()}
