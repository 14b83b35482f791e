"""The passages that the app's retriever found for the question, numbered, and where each stands in the prompt."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from unlost.prompt.parts import Section
from unlost.tokens import TokenCounter

PassageLayout = Literal["tail", "head-and-tail"]
Place = Literal["head", "middle", "tail"]

_OWN_NUMBER = re.compile(r"^(?=\[\d+\] )", re.MULTILINE)


@dataclass(frozen=True)
class Passages:
    """Make one with `of`."""

    texts: tuple[str, ...] = ()
    """Best first. A passage's number is its rank, so the weakest can go and leave the other numbers as they are."""
    layout: PassageLayout = "tail"
    heading: str = ""
    sections: Mapping[Place, Section] = field(default_factory=dict)

    @staticmethod
    def of(texts: Sequence[str], layout: PassageLayout, heading: str, counter: TokenCounter) -> "Passages":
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
        return (self.sections[place],) if place in self.sections else ()

    def recounted(self, counter: TokenCounter) -> "Passages":
        return Passages.of(self.texts, self.layout, self.heading, counter)

    def within(self, limit: int, counter: TokenCounter) -> "Passages":
        """Without as many of the weakest as it takes."""
        passages = self
        while passages.texts and passages.tokens > limit:
            passages = Passages.of(passages.texts[:-1], self.layout, self.heading, counter)
        return passages


def _escaped(text: str) -> str:
    """A line of a passage's own list of references must not read as another passage."""
    return _OWN_NUMBER.sub(r"\\", text)


def passages_section(heading: str, body: str, tokens: int = 0) -> Section:
    return Section("passages", "retrieved_passages", heading, body, tokens, origin="retriever")


NO_PASSAGES = Passages()
