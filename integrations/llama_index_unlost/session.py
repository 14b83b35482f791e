"""Maps the order in which engines and agents call their memory onto a conversation. Every call here blocks.

The context engines ask for the history and then store the question. SimpleChatEngine and the agents store it first.
An agent keeps its calls and their results in a scratchpad, which it stores only when it has finished; but a wrapped
LLM sees the scratchpad in each request, and stores it then, so that the core can cut, evict and warn mid-run.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from llama_index.core.llms import ChatMessage

from llama_index_unlost.events import MemoryEvent, report
from llama_index_unlost.messages import MESSAGES
from llama_index_unlost.templates import literal
from unlost import Conversation
from unlost.memory import hosting
from unlost.memory.tape.state import digest
from unlost.memory.tape.syncing import Extent
from unlost.memory.tools.specs import NAMES
from unlost.memory.window.assembly import Inputs
from unlost.memory.window.context import prompt_of
from unlost.messages import Message
from unlost.prompt.prompt import Prompt
from unlost.prompt.transit import hand_over
from unlost.providers.rules import for_any_model

_AFTER_GET = "asked"
"""The key of a question that was stored after its prompt was made. Asking for it again is a retry, not a next step."""


@dataclass
class _Run:
    """A turn whose question is stored."""

    question: str
    key: str
    keys: set[str] = field(default_factory=set)
    """All its messages' keys. Empty if it began elsewhere, so that they are not all known."""
    scratchpads: int = 0
    """How many have been finished. Each agent of a workflow starts a new one."""
    early: list[str] = field(default_factory=list)
    """The digests of the scratchpad's steps that were stored from a request."""
    confirmed: int = 0
    """How many of those the caller has since put, one by one."""


class Lender(NamedTuple):
    """The `host` of a prompt that an agent holds."""

    session: "Session"
    writes: int
    """How many the session had made by then."""


class Session:
    def __init__(self, chat: Conversation, schemas: Sequence[Mapping[str, Any]], whole_history: bool) -> None:
        self.chat = chat
        self._extent = Extent.WHOLE if whole_history else Extent.REPLACEMENT
        self._schemas = schemas
        self._incoming: str | None = None
        self._run: _Run | None = None
        self.writes = 0
        self._spare = 0
        self._watched = False
        self._awaited = False
        """Whether the reply to the last `step` has yet to be stored, with the record of that request."""
        self.unanswered: Prompt | None = None
        """The prompt that an engine was last given, until the engine stores the reply."""

    def get(self, question: str | None, reserve: int) -> list[ChatMessage]:
        run = self._current(adopt=question is None)
        asking = question is not None and (run is None or run.question != question)
        self._incoming = question if asking else None
        inputs = Inputs(
            query=self._incoming,
            # Agents also call once they have answered. No model sees that prompt, so it must not use up the warning.
            tools=self._schemas if asking or run else (),
            reserve=reserve,
            inline_system=True,
            run=tuple(run.keys) if run and question == run.question else (),
        )
        prompt = self._assemble(inputs, recorded=asking or not self._awaited)
        self._spare, self.unanswered = -prompt.excess, prompt if asking else None
        if run and prompt.origin and not asking:
            prompt.origin.host = Lender(self, self.writes)
        messages = hand_over(prompt, MESSAGES, for_any_model(prompt))
        return list(map(literal, messages)) if asking else messages

    def put(self, messages: Sequence[Message]) -> None:
        if not messages:
            return
        key: str | None
        last = messages[-1]
        self.writes += 1
        self._awaited = False
        if last.role != "user":  # An engine that streams stores the question before it makes the request.
            self._check_unfitted()
        if len(messages) > 1 and messages[0].role == "assistant" and (run := self._current()):
            self._store_steps(run, messages)
            run.scratchpads, run.early, run.confirmed = run.scratchpads + 1, [], 0
            self._check_unwatched(messages)
        elif last.role == "user":
            key = _AFTER_GET if last.text == self._incoming else os.urandom(16).hex()
            hosting.add(self.chat, messages, [*[None] * (len(messages) - 1), key])
            self._incoming, self._run = None, None if key == _AFTER_GET else _Run(last.text, key, {key})
        elif (run := self._run) and run.confirmed < len(run.early) and run.early[run.confirmed] == digest(last):
            run.confirmed += 1
        else:
            key = f"{self._run.key}/more" if self._run and (last.calls or last.role == "tool") else None
            hosting.add(self.chat, messages, [key] * len(messages))
            if self._run and key and self._run.keys:
                self._run.keys.add(key)
        if last.role == "assistant" and not last.calls:
            self._run = None

    def set(self, messages: Sequence[Message]) -> None:
        hosting.sync(self.chat, messages, extent=self._extent)
        self._incoming = self._run = None

    def reset(self) -> None:
        self.chat.reset()
        self._incoming = self._run = None

    def step(
        self, system: Message | None, steps: Sequence[Message], schemas: Sequence[Mapping[str, Any]], reserve: int
    ) -> Prompt | None:
        """Store an agent's steps so far, and make its whole request."""
        if (run := self._current()) is None:
            return None
        self._watched = True
        self._store_steps(run, steps)
        run.early, self._awaited = list(map(_digest, steps)), True
        inputs = Inputs(system=system, tools=schemas, reserve=reserve, run=tuple(run.keys), whole=True)
        return self._assemble(inputs)

    def _current(self, *, adopt: bool = False) -> _Run | None:
        """The run that this object began, or else one that was begun by `set` or before a workflow was restored."""
        if self._run is not None and self._run.keys:
            return self._run
        stored = hosting.unanswered(self.chat)
        if stored is None:
            self._run = None
            return None
        key = stored.key if stored.key and stored.key != _AFTER_GET else str(stored.seq)
        if self._run is None or self._run.key != key:
            self._run = _Run(stored.message.text, key) if adopt or stored.key != _AFTER_GET else None
        return self._run

    def _store_steps(self, run: _Run, steps: Sequence[Message]) -> None:
        keys = [f"{run.key}/{run.scratchpads}/{index}/{_digest(step)}" for index, step in enumerate(steps)]
        if keys:
            hosting.add_missing(self.chat, steps, keys)
        if run.keys:
            run.keys.update(keys)

    def _assemble(self, inputs: Inputs, *, recorded: bool = True) -> Prompt:
        context = hosting.assemble(self.chat, inputs, recorded=recorded)
        report(MemoryEvent, context.to_dict)
        return prompt_of(context)

    def _check_unfitted(self) -> None:
        """A Budget is for the whole prompt, and memory cannot see what an engine puts around the history."""
        origin, self.unanswered = self.unanswered and self.unanswered.origin, None
        if origin and origin.budget and origin.sent is None:
            hosting.warn_once(
                self.chat,
                "TieredMemory cannot see this engine's system prompt and passages, so they come on top of the budget, "
                "and a long chat will overflow it. Pass llm=with_callbacks(llm, budget=budget).",
            )

    def _check_unwatched(self, steps: Sequence[Message]) -> None:
        """Say once what an agent with a bare LLM goes without."""
        if self._watched or not steps[0].calls:
            return
        if sum(map(hosting.options_of(self.chat).counter.message, steps[:-1])) > self._spare:
            fault = "its tool results took the prompt past the budget"
        elif not self._schemas and any(call.name in NAMES for step in steps for call in step.calls):
            fault = "it gets no guide to its memory tools, and no warning before an eviction"
        else:
            return
        self._watched = True
        hosting.warn_once(
            self.chat, f"TieredMemory cannot see this agent's requests, so {fault}. Pass llm=with_callbacks(llm)."
        )


def _digest(step: Message) -> str:
    known: str = step.derived.get(digest) or step.derived.setdefault(digest, digest(step))
    return known
