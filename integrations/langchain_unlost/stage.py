"""The core's last stage before the model, for LangChain messages."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig

from langchain_unlost.convert import from_core, is_summary, to_core
from langchain_unlost.tracing import report
from unlost.budget.events import REQUEST_EVENT
from unlost.budget.handover import find_note
from unlost.budget.overflow import smaller_limit
from unlost.budget.pipeline import Prepared, prepare
from unlost.budget.shares import Budget
from unlost.consolidation.policy import Consolidator
from unlost.messages import Message
from unlost.quoting import quote

# The keys in `configurable` under which memory leaves the user's bare words, and its Budget.
QUESTION = "__unlost_question"
BUDGET = "__unlost_budget"


@dataclass
class Stage:
    """One request on its way to the model. The fields are those of the core's `prepare`."""

    messages: Sequence[BaseMessage]
    policies: Sequence[Consolidator]
    config: RunnableConfig
    budget: Budget | None = None
    tools: Sequence[Mapping[str, Any]] = ()
    question: str | None = None
    examples: int = 0
    passages_in_system: bool = True
    _last: Prepared | None = field(default=None, init=False)

    def build(self, overflow: Exception | None = None) -> list[BaseMessage]:
        """The messages to send; fewer after an overflow. Those that did not change are the same objects."""
        given = [_spoken_or_quoted(message) for message in self.messages]
        handed = self.config.get("configurable", {})
        budget = self.budget
        if not (budget or any(policy.budget for policy in self.policies)) and handed.get(BUDGET) and find_note(given):
            budget = handed[BUDGET]
        self._last = prepared = prepare(
            given,
            self.policies,
            budget=budget,
            tools=self.tools,
            question=self.question or handed.get(QUESTION),
            examples=self.examples,
            limit=smaller_limit(overflow, self._last.tokens) if overflow and self._last else None,
            passages_in_system=self.passages_in_system,
        )
        if prepared.traced:
            report(REQUEST_EVENT, prepared.to_dict, self.config)
        if not prepared.changed:
            return list(self.messages)
        originals = dict(zip(map(id, given), self.messages, strict=True))
        return [originals.get(id(message)) or from_core(message) for message in prepared.messages]


def _spoken_or_quoted(message: BaseMessage) -> Message:
    """A summary must not be restated as the user's words."""
    converted = to_core(message)
    return converted.with_text(quote("earlier_summary", converted.text)) if is_summary(message) else converted
