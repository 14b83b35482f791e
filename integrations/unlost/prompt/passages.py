"""The passages that the app's retriever found for the question, numbered, and where each stands in the prompt."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from unlost.prompt.parts import Section
from unlost.tokens import TokenCounter

PassageLayout = Literal["tail", "head-and-tail"]
Place = Literal["head", "middle", "tail"]

_BEFORE_A_NUMBER = re.compile(r"^(?=\[\d+\] )", re.MULTILINE)


@dataclass(frozen=True)
class Passages:
    """The retrieved passages, as numbered sections of a prompt. Make one with `Passages.of`."""

    texts: tuple[str, ...] = ()
    """The passages, best first. Each one's number is its rank, so dropping the weakest changes no other number."""
    layout: PassageLayout = "tail"
    heading: str = ""
    sections: Mapping[Place, Section] = field(default_factory=dict)

    @staticmethod
    def of(texts: Sequence[str], layout: PassageLayout, heading: str, counter: TokenCounter) -> "Passages":
        """Numbers, places and counts the passages.

        With "tail", all stand before the question, the best last. With "head-and-tail", the best opens the prompt, the
        second best stands before the question, and the others stand in the middle of the history.
        """
        numbered = [f"[{number}] {_escaped(text)}" for number, text in enumerate(texts, 1)]
        by_place: dict[Place, list[str]]
        if layout == "tail":
            by_place = {"tail": numbered[::-1]}
        else:
            by_place = {"head": numbered[:1], "middle": numbered[2:], "tail": numbered[1:2]}
        sections = {}
        for place, listed in by_place.items():
            if listed:
                section = passages_section(heading, "\n\n".join(listed))
                sections[place] = section.counted(counter.text, counter.prompt(()))
        return Passages(tuple(texts), layout, heading, sections)

    @property
    def tokens(self) -> int:
        return sum(section.tokens for section in self.sections.values())

    def at(self, place: Place) -> tuple[Section, ...]:
        """Returns the one section at this place, or an empty tuple."""
        return (self.sections[place],) if place in self.sections else ()

    def recounted(self, counter: TokenCounter) -> "Passages":
        return Passages.of(self.texts, self.layout, self.heading, counter)

    def within(self, limit: int, counter: TokenCounter) -> "Passages":
        """Drops the weakest passages until the rest fit in `limit` tokens."""
        passages = self
        while passages.texts and passages.tokens > limit:
            passages = Passages.of(passages.texts[:-1], self.layout, self.heading, counter)
        return passages


def _escaped(text: str) -> str:
    """Puts a backslash before a line that begins like "[2] ", so that it does not read as another passage."""
    return _BEFORE_A_NUMBER.sub(r"\\", text)


def passages_section(heading: str, body: str, tokens: int = 0) -> Section:
    return Section("passages", "retrieved_passages", heading, body, tokens, origin="retriever")


NO_PASSAGES = Passages()
