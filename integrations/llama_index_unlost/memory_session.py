"""Maps the order in which engines and agents call their memory onto a conversation. Every call here blocks.

The context engines ask for the history and then store the question. SimpleChatEngine and the agents store it first.

An agent keeps its calls and their results in a scratchpad, and stores that only when it has finished. A wrapped LLM
sees the scratchpad in each request and stores it early, so that the core can cut, evict and warn during the run.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from llama_index.core.llms import ChatMessage

from llama_index_unlost.events import MemoryEvent, report
from llama_index_unlost.literal_messages import as_literal
from llama_index_unlost.message_format import MESSAGES
from unlost import Conversation
from unlost.api.adapters import TOOL_NAMES, AppRequest, Extent, MemoryTurn, PendingRequest, TurnSettings, chats
from unlost.messages.message import Message

_STORED_AFTER_GET = "asked"
"""The key of a question that was stored after its prompt was made. Asking for it again is a retry, not a next step."""


@dataclass
class _Run:
    """A turn whose question is stored, and that has no final answer yet."""

    question: str
    key: str
    """The question's key. The keys of the run's other messages begin with it."""
    keys: set[str] = field(default_factory=set)
    """The keys of all its messages. Empty if the run began elsewhere, so that they are not all known."""
    finished_scratchpads: int = 0
    """Each agent of a workflow starts a new scratchpad."""
    stored_early: list[str] = field(default_factory=list)
    """The digests of those steps of the scratchpad that a wrapped LLM has stored."""
    confirmed: int = 0
    """How many of those steps the agent has since put itself, one by one."""

    def expects(self, step: Message) -> bool:
        """Whether this is the next of the steps that were stored early."""
        return self.confirmed < len(self.stored_early) and self.stored_early[self.confirmed] == _digest(step)

    def finish_scratchpad(self) -> None:
        self.finished_scratchpads += 1
        self.stored_early = []
        self.confirmed = 0


class MemorySession:
    """What one TieredMemory remembers between the calls of its engine or agent."""

    def __init__(self, chat: Conversation, schemas: Sequence[Mapping[str, Any]], whole_history: bool) -> None:
        self.chat = chat
        self._extent = Extent.WHOLE if whole_history else Extent.REPLACEMENT
        self._schemas = schemas
        self.unstored_question: str | None = None
        """The question that an engine has fetched the history for, and has not stored yet."""
        self._run: _Run | None = None
        self._put_count = 0
        self._may_warn_of_bare_llm = True
        self._awaits_reply = False
        """Whether the reply to a wrapped LLM's last step has yet to be stored, with the record of that request."""
        self._handed_out: tuple[MemoryTurn, PendingRequest] | None = None
        """The history that was last handed out, until a reply is stored."""

    def get(self, question: str | None, reserve: int) -> list[ChatMessage]:
        """Returns the history for the next prompt, with `reserve` tokens left free."""
        run = self._current_run(adopt=question is None)
        is_new_question = question is not None and (run is None or run.question != question)
        if is_new_question:
            run = None
        self.unstored_question = question if is_new_question else None
        settings = TurnSettings(
            question=self.unstored_question,
            run=tuple(run.keys) if run else (),
            has_own_system=True,
            reserve=reserve,
            precedes_passages=is_new_question,
            records=is_new_question or not self._awaits_reply,
            store_steps=partial(self._store_scratchpad_early, self._put_count) if run else None,
        )
        turn = chats.begin_turn(self.chat, settings)
        # Agents also call this after they have answered. No model sees that prompt, so it is built without the tools,
        # and does not use up the one warning that the model gets before an eviction.
        tools = self._schemas if is_new_question or run else ()
        request = AppRequest(tools=tools)
        built = turn.hand_out(MESSAGES, request)
        request.attempts.release()  # Only a wrapped LLM retries, and it builds a request of its own.
        self._handed_out = turn, built.pending
        report(MemoryEvent, turn.context().to_dict)
        if is_new_question:
            return [as_literal(message) for message in built.messages]
        return built.messages

    def put(self, messages: Sequence[Message]) -> None:
        """Stores a question, a reply, one step of an agent, or an agent's whole scratchpad."""
        if not messages:
            return
        last = messages[-1]
        self._put_count += 1
        self._awaits_reply = False
        spare_tokens = self._spare_tokens()
        if last.role != "user":  # An engine that streams stores the question before it makes the request.
            self._end_turn()

        is_scratchpad = len(messages) > 1 and messages[0].role == "assistant"
        run = self._current_run() if is_scratchpad else None
        if run:
            self._store_steps(run, messages)
            run.finish_scratchpad()
            self._warn_of_bare_llm(messages, spare_tokens)
        elif last.role == "user":
            self._store_question(messages)
        elif self._run and self._run.expects(last):
            self._run.confirmed += 1
        else:
            self._store_reply_or_step(messages)

        is_final_answer = last.role == "assistant" and not last.calls
        if is_final_answer:
            self._run = None

    def set(self, messages: Sequence[Message]) -> None:
        chats.sync(self.chat, messages, extent=self._extent)
        self.unstored_question = self._run = None

    def reset(self) -> None:
        self.chat.reset()
        self.unstored_question = self._run = None

    def _store_question(self, messages: Sequence[Message]) -> None:
        """Stores messages that end with a question. If its history has not been fetched yet, a run begins."""
        question = messages[-1].text
        was_fetched = question == self.unstored_question
        key = _STORED_AFTER_GET if was_fetched else os.urandom(16).hex()
        keys: list[str | None] = [None] * len(messages)
        keys[-1] = key
        chats.add(self.chat, messages, keys)
        self.unstored_question = None
        self._run = None if was_fetched else _Run(question, key, {key})

    def _store_reply_or_step(self, messages: Sequence[Message]) -> None:
        is_step = bool(messages[-1].calls) or messages[-1].role == "tool"
        key = f"{self._run.key}/more" if self._run and is_step else None
        chats.add(self.chat, messages, [key] * len(messages))
        if self._run and key and self._run.keys:
            self._run.keys.add(key)

    def _store_scratchpad_early(self, put_count: int, steps: Sequence[Message]) -> Sequence[str] | None:
        """Stores an agent's steps so far, and returns the keys of the run's messages. A wrapped LLM calls this.

        `put_count` is as it was when the agent got its history. An agent that has put more since then is keeping the
        memory up to date itself, so nothing is stored and the result is None.
        """
        if put_count != self._put_count:
            return None
        run = self._current_run()
        if run is None:
            return None
        self._may_warn_of_bare_llm = False
        self._awaits_reply = True
        self._store_steps(run, steps)
        run.stored_early = [_digest(step) for step in steps]
        return tuple(run.keys)

    def _store_steps(self, run: _Run, steps: Sequence[Message]) -> None:
        """Stores those steps of the scratchpad that are not stored yet."""
        keys = [f"{run.key}/{run.finished_scratchpads}/{index}/{_digest(step)}" for index, step in enumerate(steps)]
        if keys:
            chats.add_missing(self.chat, steps, keys)
        if run.keys:
            run.keys.update(keys)

    def _current_run(self, *, adopt: bool = False) -> _Run | None:
        """Returns the run that this object began, or else one begun by `set` or before a workflow was restored.

        Args:
            adopt: Whether an unanswered question counts as a run even if it was stored after its prompt was made.
        """
        if self._run is not None and self._run.keys:
            return self._run
        stored = chats.unanswered(self.chat)
        if stored is None:
            self._run = None
            return None
        is_stored_after_get = stored.key == _STORED_AFTER_GET
        key = stored.key if stored.key and not is_stored_after_get else str(stored.seq)
        if self._run is None or self._run.key != key:
            self._run = _Run(stored.message.text, key) if adopt or not is_stored_after_get else None
        return self._run

    def _spare_tokens(self) -> int:
        """Returns how much of the budget the history that was handed out left free."""
        if self._handed_out is None:
            return 0
        _, history = self._handed_out
        return -history.prompt.excess

    def _end_turn(self) -> None:
        if self._handed_out is None:
            return
        turn, history = self._handed_out
        self._handed_out = None
        turn.settle()
        # A Budget is for the whole prompt, which only a wrapped LLM sees. An empty history proves nothing, since it has
        # no message by which a wrapped LLM could have recognized it.
        if history.prompt.incoming and history.messages and turn.budget and not turn.was_sent:
            chats.warn_once(
                self.chat,
                "TieredMemory cannot see this engine's system prompt and passages, so they come on top of the budget, "
                "and a long chat will overflow it. Pass llm=with_callbacks(llm, budget=budget).",
            )

    def _warn_of_bare_llm(self, steps: Sequence[Message], spare_tokens: int) -> None:
        """Warns once if an agent has lost something because its LLM is not wrapped."""
        if not self._may_warn_of_bare_llm or not steps[0].calls:
            return
        counter = chats.options_of(self.chat).counter
        if sum(map(counter.message, steps[:-1])) > spare_tokens:
            fault = "its tool results took the prompt past the budget"
        elif not self._schemas and any(call.name in TOOL_NAMES for step in steps for call in step.calls):
            fault = "it gets no guide to its memory tools, and no warning before an eviction"
        else:
            return
        self._may_warn_of_bare_llm = False
        chats.warn_once(
            self.chat, f"TieredMemory cannot see this agent's requests, so {fault}. Pass llm=with_callbacks(llm)."
        )


def _digest(step: Message) -> str:
    """Returns a step's digest, which is cached on the message, since every request holds all the steps."""
    if _digest not in step.derived:
        step.derived[_digest] = chats.digest(step)
    digest: str = step.derived[_digest]
    return digest
