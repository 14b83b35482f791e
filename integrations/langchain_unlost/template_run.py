"""Reads from a prompt template's run which words are the user's, and which turns are the template's own."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage

from langchain_unlost.convert import to_core

QUESTION_KEYS = ("input", "question", "query", "human_input", "user_input", "message")
_PASSAGE_WORDS = ("context", "doc", "passage", "source", "summar", "history")


@dataclass(frozen=True, slots=True)
class TemplateRun:
    """A prompt template together with its inputs, as a callback handler is shown them."""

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
        """Whether the history goes into a text variable, and not into a placeholder for messages."""
        placeholders = self._placeholders()
        text_variables = [name for name in self.template.get("input_variables", ()) if name not in placeholders]
        return any("history" in name and self.inputs.get(name) for name in text_variables)

    @property
    def unfilled(self) -> list[str]:
        """The placeholders that the inputs leave empty, one of which may be meant for the history."""
        return [name for name in self._history_placeholders() if not self._is_filled(name)]

    @property
    def has_empty_history(self) -> bool:
        return any(self.inputs.get(name) == [] for name in self._history_placeholders())

    def uses(self, name: str) -> bool:
        return self.requires(name) or name in self._placeholders()

    def requires(self, name: str) -> bool:
        return name in self.template.get("input_variables", ())

    def question(self, messages: Sequence[BaseMessage]) -> str | None:
        """Returns the user's own words within the last user message, or None if it is unclear which those are.

        They are the variable that has a question's usual name, or else the only one whose name suggests no passages.
        """
        last_turn = next(_user_texts(reversed(messages)), "")
        texts = {name: value for name, value in self.inputs.items() if isinstance(value, str) and value.strip()}
        in_last_turn = {name: text for name, text in texts.items() if text in last_turn}
        for name in QUESTION_KEYS:
            if name in in_last_turn:
                return in_last_turn[name]
        candidates = [text for name, text in in_last_turn.items() if not _suggests_passages(name)]
        return candidates[0] if len(candidates) == 1 else None

    def examples(self, messages: Sequence[BaseMessage]) -> int:
        """Returns how many user turns stand before the history. Those are the template's few-shot examples."""
        names = self._history_placeholders()
        if not names:  # The app has written its history into the template.
            return 0
        partial_variables = self.template.get("partial_variables", {})
        if any(partial_variables.get(name) for name in names):  # Such messages are serialized, and cannot be compared.
            return 0
        histories = [self.inputs.get(name) or () for name in names if "example" not in name]
        first_turns = {next(_user_texts(history), None) for history in histories}
        before_history = takewhile(lambda text: text not in first_turns, _user_texts(messages))
        return len(list(before_history))

    def _is_filled(self, name: str) -> bool:
        return name in self.inputs if self.requires(name) else bool(self.inputs.get(name))

    def _history_placeholders(self) -> list[str]:
        """Returns the placeholders that could hold the history."""
        return [name for name in self._placeholders() if name != "agent_scratchpad"]

    def _placeholders(self) -> list[str]:
        parts = [part for part in self.template.get("messages", ()) if isinstance(part, Mapping)]
        names = [part.get("kwargs", {}).get("variable_name") for part in parts]
        return [name for name in names if name]


def _suggests_passages(name: str) -> bool:
    return any(word in name.lower() for word in _PASSAGE_WORDS)


def _user_texts(messages: Iterable[object]) -> Iterator[str]:
    """Yields the text of each user message. The commonest classes are read without being converted."""
    for given in messages:
        if type(given) is HumanMessage and isinstance(given.content, str):
            yield given.content
        elif type(given) not in (AIMessage, SystemMessage):
            message = to_core(given)
            if message.role == "user":
                yield message.text
