"""Reads from a prompt template's run which words are the user's, and which turns are the template's own."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage

from langchain_unlost.convert import to_core

QUESTION_KEYS = ("input", "question", "query", "human_input", "user_input", "message")
_PASSAGE_WORDS = ("context", "doc", "passage", "source", "summar", "history")


@dataclass(frozen=True, slots=True)
class TemplateRun:
    template: Mapping[str, Any]
    """The template's serialized arguments."""
    inputs: Mapping[str, Any]

    @staticmethod
    def of(serialized: Mapping[str, Any] | None, inputs: Any) -> "TemplateRun":
        template = (serialized or {}).get("kwargs", {})
        if not isinstance(inputs, Mapping):  # A template of one variable takes its bare value.
            inputs = dict.fromkeys(template.get("input_variables", ()), inputs)
        return TemplateRun(template, {**template.get("partial_variables", {}), **inputs})

    @property
    def flattens_history(self) -> bool:
        used = self.template.get("input_variables", ())
        return any("history" in name and self.inputs.get(name) for name in used if name not in self._placeholders())

    def uses(self, name: str) -> bool:
        return name in (*self.template.get("input_variables", ()), *self._placeholders())

    @property
    def unfilled(self) -> list[str]:
        """The placeholders that the inputs leave empty, one of which may be meant for the history."""
        names = [name for name in self._placeholders() if name != "agent_scratchpad"]
        return [name for name in names if not (name in self.inputs if self.requires(name) else self.inputs.get(name))]

    @property
    def has_empty_history(self) -> bool:
        return any(self.inputs.get(name) == [] for name in self._placeholders() if name != "agent_scratchpad")

    def requires(self, name: str) -> bool:
        return name in self.template.get("input_variables", ())

    def question(self, messages: Sequence[BaseMessage]) -> str | None:
        """The variable in the last user turn that has a question's usual name, or is the only one without passages."""
        turn = next(_user_texts(reversed(messages)), "")
        texts = {name: value for name, value in self.inputs.items() if isinstance(value, str) and value.strip()}
        found = {name: text for name, text in texts.items() if text in turn}
        named = [found[name] for name in QUESTION_KEYS if name in found]
        others = [text for name, text in found.items() if not any(word in name.lower() for word in _PASSAGE_WORDS)]
        return named[0] if named else others[0] if len(others) == 1 else None

    def examples(self, messages: Sequence[BaseMessage]) -> int:
        """How many user turns stand before the history. With no placeholder, the app wrote its history in."""
        names = [name for name in self._placeholders() if name != "agent_scratchpad"]
        values = [self.inputs.get(name) or () for name in names if "example" not in name]
        # A partial variable's messages were serialized along with the template.
        partial = self.template.get("partial_variables", {})
        if not names or any(partial.get(name) for name in names):
            return 0
        openings = {text for value in values for text in islice(_user_texts(value), 1)}
        return len(list(takewhile(lambda text: text not in openings, _user_texts(messages))))

    def _placeholders(self) -> list[str]:
        parts = [part for part in self.template.get("messages", ()) if isinstance(part, Mapping)]
        return [name for part in parts if (name := part.get("kwargs", {}).get("variable_name"))]


def _user_texts(messages: Iterable[object]) -> Iterator[str]:
    for one in messages:
        if type(one) is HumanMessage and isinstance(one.content, str):
            yield one.content
        elif type(one) not in (AIMessage, SystemMessage) and (message := to_core(one)).role == "user":
            yield message.text
