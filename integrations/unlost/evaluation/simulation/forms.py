"""What generated tasks ask for, and the values that they are filled with."""

import random
from collections.abc import Mapping
from dataclasses import dataclass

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
    "city": ("The city is {}.", "It is in {}.", "We will be in {}."),
    "day": ("The day is {}.", "It is on {}.", "Oh, and it has to be on {}."),
    "host": ("The host is {}.", "{} is the host.", "Also mention that {} hosts it."),
    "guests": ("There are {} guests.", "It is for {} guests.", "{} guests are coming."),
    "nights": ("The stay is {} nights.", "It is for {} nights.", "Make it {} nights."),
}
QUESTIONS = {
    "city": "In which city is the {subject} class?",
    "day": "On which day is the {subject} class?",
    "host": "Who hosts the {subject} class?",
}
NOTE = "The {subject} class is in {city} on {day}, hosted by {host}."


@dataclass(frozen=True, slots=True)
class Form:
    """One thing to ask for. `request` names the first slot, `whole` all of them, and `answer` is a right reply."""

    slots: tuple[str, ...]
    system: str
    request: str
    whole: str
    answer: str
    function: str | None = None

    def ask(self, values: Values) -> str:
        return self.request.format(**values)


def _call(function: str, count: str) -> Form:
    return Form(
        ("name", "city", "day", count),
        "Turn the request into one function call. Reply with the call only, like this:\n"
        f'{function}(name="...", city="...", day="...", {count}=0)',
        f"Write the {function} call for {{name}}.",
        f"Write the {function} call for {{name}} in {{city}} on {{day}} for {{{count}}} {count}.",
        f'{function}(name="{{name}}", city="{{city}}", day="{{day}}", {count}={{{count}}})',
        function,
    )


FORMS = {
    "data-to-text": (
        Form(
            ("subject", "city", "day", "host"),
            "Be brief.",
            "Write one sentence announcing a {subject} class.",
            "Write one sentence announcing a {subject} class. It is in {city} on {day}, and the host is {host}.",
            "Join our {subject} class in {city} on {day}, hosted by {host}.",
        ),
    ),
    "function-call": (_call("book_table", "guests"), _call("book_hotel", "nights")),
}


@dataclass(frozen=True, slots=True)
class Draw:
    """What one task is made from: the right values, and a different value for each slot."""

    rng: random.Random
    form: Form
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


def two_sets(rng: random.Random, slots: tuple[str, ...]) -> tuple[Values, Values]:
    pairs = {slot: rng.sample(_POOLS[slot], 2) for slot in slots}
    return {slot: pair[0] for slot, pair in pairs.items()}, {slot: pair[1] for slot, pair in pairs.items()}
