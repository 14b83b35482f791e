"""Maps the order in which engines and agents call their memory onto a conversation. Every call here blocks.

The context engines ask for the history and then store the question. SimpleChatEngine and the agents store it first.
An agent keeps its calls and their results in a scratchpad, which it stores only when it has finished; but a wrapped
LLM sees the scratchpad in each request, and stores it then, so that the core can cut, evict and warn mid-run.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from llama_index.core.llms import ChatMessage

from llama_index_unlost.events import MemoryEvent, report
from llama_index_unlost.literal_messages import literal
from llama_index_unlost.message_format import MESSAGES
from unlost import Conversation
from unlost.api.adapters import TOOL_NAMES, AppRequest, Extent, MemoryTurn, PendingRequest, TurnSettings, chats
from unlost.messages.message import Message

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


class Session:
    def __init__(self, chat: Conversation, schemas: Sequence[Mapping[str, Any]], whole_history: bool) -> None:
        self.chat = chat
        self._extent = Extent.WHOLE if whole_history else Extent.REPLACEMENT
        self._schemas = schemas
        self.incoming: str | None = None
        self._run: _Run | None = None
        self._writes = 0
        self._watched = False
        self._awaited = False
        """Whether the reply to a wrapped LLM's last step has yet to be stored, with the record of that request."""
        self._handed: tuple[MemoryTurn, PendingRequest] | None = None
        """The history that was last handed out, until a reply is stored."""

    def get(self, question: str | None, reserve: int) -> list[ChatMessage]:
        run = self._current(adopt=question is None)
        asking = question is not None and (run is None or run.question != question)
        self.incoming = question if asking else None
        settings = TurnSettings(
            question=self.incoming,
            run=tuple(run.keys) if run and not asking else (),
            has_own_system=True,
            reserve=reserve,
            precedes_passages=asking,
            records=asking or not self._awaited,
            store_steps=partial(self._store_scratchpad, self._writes) if run and not asking else None,
        )
        turn = chats.begin_turn(self.chat, settings)
        # Agents also call once they have answered. No model sees that prompt, so it must not use up the warning.
        built = turn.hand_out(MESSAGES, AppRequest(tools=self._schemas if asking or run else ()))
        self._handed = turn, built.pending
        report(MemoryEvent, turn.context().to_dict)
        return list(map(literal, built.messages)) if asking else built.messages

    def put(self, messages: Sequence[Message]) -> None:
        if not messages:
            return
        key: str | None
        last = messages[-1]
        self._writes += 1
        self._awaited = False
        spare = -self._handed[1].prompt.excess if self._handed else 0
        if last.role != "user":  # An engine that streams stores the question before it makes the request.
            self._end_turn()
        if len(messages) > 1 and messages[0].role == "assistant" and (run := self._current()):
            self._store_steps(run, messages)
            run.scratchpads, run.early, run.confirmed = run.scratchpads + 1, [], 0
            self._check_unwatched(messages, spare)
        elif last.role == "user":
            key = _AFTER_GET if last.text == self.incoming else os.urandom(16).hex()
            chats.add(self.chat, messages, [*[None] * (len(messages) - 1), key])
            self.incoming, self._run = None, None if key == _AFTER_GET else _Run(last.text, key, {key})
        elif (run := self._run) and run.confirmed < len(run.early) and run.early[run.confirmed] == _digest(last):
            run.confirmed += 1
        else:
            key = f"{self._run.key}/more" if self._run and (last.calls or last.role == "tool") else None
            chats.add(self.chat, messages, [key] * len(messages))
            if self._run and key and self._run.keys:
                self._run.keys.add(key)
        if last.role == "assistant" and not last.calls:
            self._run = None

    def set(self, messages: Sequence[Message]) -> None:
        chats.sync(self.chat, messages, extent=self._extent)
        self.incoming = self._run = None

    def reset(self) -> None:
        self.chat.reset()
        self.incoming = self._run = None

    def _store_scratchpad(self, writes: int, steps: Sequence[Message]) -> Sequence[str] | None:
        """Store an agent's steps so far. `writes` is how many this session had made when the agent got its history."""
        # A caller that has stored more since then is keeping the memory up to date itself.
        if writes != self._writes or (run := self._current()) is None:
            return None
        self._watched = self._awaited = True
        self._store_steps(run, steps)
        run.early = list(map(_digest, steps))
        return tuple(run.keys)

    def _current(self, *, adopt: bool = False) -> _Run | None:
        """The run that this object began, or else one that was begun by `set` or before a workflow was restored."""
        if self._run is not None and self._run.keys:
            return self._run
        stored = chats.unanswered(self.chat)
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
            chats.add_missing(self.chat, steps, keys)
        if run.keys:
            run.keys.update(keys)

    def _end_turn(self) -> None:
        if self._handed is None:
            return
        (turn, history), self._handed = self._handed, None
        turn.settle()
        # A Budget is for the whole prompt. An empty history has no message by which a wrapped LLM could know it.
        if history.prompt.incoming and history.messages and turn.budget and not turn.was_sent:
            chats.warn_once(
                self.chat,
                "TieredMemory cannot see this engine's system prompt and passages, so they come on top of the budget, "
                "and a long chat will overflow it. Pass llm=with_callbacks(llm, budget=budget).",
            )

    def _check_unwatched(self, steps: Sequence[Message], spare: int) -> None:
        """Say once what an agent with a bare LLM goes without."""
        if self._watched or not steps[0].calls:
            return
        if sum(map(chats.options_of(self.chat).counter.message, steps[:-1])) > spare:
            fault = "its tool results took the prompt past the budget"
        elif not self._schemas and any(call.name in TOOL_NAMES for step in steps for call in step.calls):
            fault = "it gets no guide to its memory tools, and no warning before an eviction"
        else:
            return
        self._watched = True
        chats.warn_once(
            self.chat, f"TieredMemory cannot see this agent's requests, so {fault}. Pass llm=with_callbacks(llm)."
        )


def _digest(step: Message) -> str:
    known: str = step.derived.get(_digest) or step.derived.setdefault(_digest, chats.digest(step))
    return known
