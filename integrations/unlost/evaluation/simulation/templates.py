"""The words of the generated tasks: templates with named slots, and the values that fill those slots."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

Values = Mapping[str, str]

# The values are short, and none is a guess that models make unprompted, such as New York or John.
_NAMES = ("Maria", "Omar", "Priya", "Kenji", "Elena", "Tariq", "Ingrid", "Diego", "Amara", "Felix", "Nadia", "Hugo")
_CITIES = ("Leeds", "Oslo", "Lima", "Dublin", "Cairo", "Denver", "Perth", "Vienna", "Lisbon", "Seoul", "Austin", "Lyon")
_EVENTS = ("pottery", "chess", "salsa", "yoga", "baking", "guitar", "poetry", "karate", "knitting", "photography")
_VALUES_BY_SLOT = {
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
NOTE_QUESTIONS = {
    "city": "In which city is the {subject} class?",
    "day": "On which day is the {subject} class?",
    "host": "Who hosts the {subject} class?",
}
NOTE = "The {subject} class is in {city} on {day}, hosted by {host}."
CORRECTIONS = (
    "Actually, make it {new} instead of {old}.",
    "Sorry, I meant {new}, not {old}.",
    "Change the {slot} to {new}.",
    "Correction: the {slot} is {new}.",
)
# Each entry has what the assistant offers, what the user answers, and the index of the value that this picks.
OFFERS = (
    ("1. {0}\n2. {1}", "The second one.", 1),
    ("1. {0}\n2. {1}", "Use the first option.", 0),
    ("Would you like {0} or {1}?", "The latter, please.", 1),
    ("How about {0}?", "Yes, that works.", 0),
    ("I suggest {0}.", "Good idea, go with that.", 0),
)
NEW_TOPIC_CUES = ("New topic. ", "Forget that one. ", "Thanks. Now a different one. ", "")
EDITS = (
    "Change {old} to {new}.",
    "Same again, but with {new} in place of {old}.",
    "Rewrite your answer with {new} as the {slot}.",
    "Could you swap {old} for {new}?",
    "{new} rather than {old}, please.",
    "Nearly. Put {new} where it says {old} and keep the rest.",
)
DISPUTES = (
    "That is not the {slot} I gave you. Try again.",
    "You got the {slot} wrong. Please fix it.",
    "Are you sure about the {slot}? Do it once more.",
    "I never said {old}. Redo it.",
    "Hmm, {old} can't be right. Have another go.",
    "No, the {slot} is {new}.",
)
BOOKING_REQUESTS = (
    "Book a table for {name} in {city}.",
    "Please reserve a table in {city} under the name {name}.",
    "{name} needs a table in {city}. Can you book one?",
)
BOOKING_QUESTIONS = (
    "Now tell {host} the booking number and the city, in one sentence.",
    "Which city was that, and what is the booking number?",
    "{host} needs the booking number and the city. Put them in a sentence.",
    "Thanks. Also give me a line for my diary with the city and the booking number.",
)


@dataclass(frozen=True, slots=True)
class Template:
    """One thing to ask a model for."""

    slots: tuple[str, ...]
    system: str
    request: str
    """The opening request, which names only the first slot."""
    whole_request: str
    """The request with every slot."""
    answer: str
    """A right reply."""
    is_function_call: bool = False

    @property
    def details(self) -> tuple[str, ...]:
        """The slots that the opening request leaves out."""
        return self.slots[1:]


_ANNOUNCEMENT = Template(
    slots=("subject", "city", "day", "host"),
    system="Be brief.",
    request="Write one sentence announcing a {subject} class.",
    whole_request=(
        "Write one sentence announcing a {subject} class. It is in {city} on {day}, and the host is {host}."
    ),
    answer="Join our {subject} class in {city} on {day}, hosted by {host}.",
)
_CALL_INSTRUCTION = "Turn the request into one function call. Reply with the call only, like this:\n"
_TABLE_BOOKING = Template(
    slots=("name", "city", "day", "guests"),
    system=_CALL_INSTRUCTION + 'book_table(name="...", city="...", day="...", guests=0)',
    request="Write the book_table call for {name}.",
    whole_request="Write the book_table call for {name} in {city} on {day} for {guests} guests.",
    answer='book_table(name="{name}", city="{city}", day="{day}", guests={guests})',
    is_function_call=True,
)
_HOTEL_BOOKING = Template(
    slots=("name", "city", "day", "nights"),
    system=_CALL_INSTRUCTION + 'book_hotel(name="...", city="...", day="...", nights=0)',
    request="Write the book_hotel call for {name}.",
    whole_request="Write the book_hotel call for {name} in {city} on {day} for {nights} nights.",
    answer='book_hotel(name="{name}", city="{city}", day="{day}", nights={nights})',
    is_function_call=True,
)
BY_FAMILY = {"data-to-text": (_ANNOUNCEMENT,), "function-call": (_TABLE_BOOKING, _HOTEL_BOOKING)}


@dataclass(frozen=True, slots=True)
class Filling:
    """A template with the values of one task: the right value for each slot, and a wrong one."""

    rng: random.Random
    template: Template
    values: Values
    wrong_values: Values
    is_second_variant: bool
    """Some kinds of task have two variants, which take turns."""

    def request(self) -> str:
        return self.template.request.format(**self.values)

    def whole_request(self) -> str:
        return self.template.whole_request.format(**self.values)

    def values_with_wrong(self, slot: str) -> Values:
        """Returns the right values, apart from a wrong one in this slot."""
        return {**self.values, slot: self.wrong_values[slot]}

    def state(self, *slots: str, values: Values | None = None) -> str:
        """Returns a sentence for each slot that gives its value. By default, that is the right value."""
        values = values or self.values
        sentences = [self.rng.choice(_STATEMENTS[slot]).format(values[slot]) for slot in slots]
        return " ".join(sentences)

    def phrase_change(self, phrasings: Sequence[str], slot: str) -> str:
        """Returns a user's turn that asks for the right value of a slot in place of the wrong one."""
        return self.rng.choice(phrasings).format(slot=slot, old=self.wrong_values[slot], new=self.values[slot])

    def shuffled_details(self, without: str | None = None) -> list[str]:
        details = self.template.details
        return [slot for slot in self.rng.sample(details, len(details)) if slot != without]

    def stale(self, *slots: str) -> dict[str, list[str]]:
        """Returns a task's "stale" field, which maps each right value to the wrong one that it replaced."""
        return {self.values[slot]: [self.wrong_values[slot]] for slot in slots}


def draw_values(rng: random.Random, slots: tuple[str, ...]) -> tuple[Values, Values]:
    """Returns two sets of values, which differ in every slot."""
    values: dict[str, str] = {}
    other_values: dict[str, str] = {}
    for slot in slots:
        values[slot], other_values[slot] = rng.sample(_VALUES_BY_SLOT[slot], 2)
    return values, other_values
