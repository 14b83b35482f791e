"""The part of `history_aware` that both adapters share. It asks the rewriter, and runs a plan's searches."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextvars import copy_context
from functools import partial
from typing import TypeVar

from pydantic import Field, field_validator

from unlost.search.query_plan import QueryPlan, clipped, of_same_speaker, plan, plan_with_rewrite
from unlost.support.calls import call, in_background, offload
from unlost.support.settings import Settings, plain_function
from unlost.tasks.exchanges import Exchange
from unlost.tasks.subjects import keywords_of, subject_terms
from unlost.tasks.turn_features import TurnFeatures
from unlost.text.quoting import encodable
from unlost.text.sentences import sentences
from unlost.text.thinking import without_thinking

logger = logging.getLogger("unlost")

T = TypeVar("T")
Rewriter = Callable[[str], str | Awaitable[str]]

_PROMPT = """Below is a conversation. Write its last message as one question that can be understood without the rest, \
for a search engine. Keep its language, names and numbers. If it is about a new subject, repeat it as it is. If it \
only thanks, disputes or asks to reword an answer, write the question that was answered. Reply with the question alone.

{conversation}
Last message: {turn}

Standalone question:"""
_LABEL = "Standalone question:"
_EARLIER_MESSAGE_CHARACTERS = 600
_TURN_CHARACTERS = 4000
_MAX_GROWTH = 400
"""A reply that has this many characters more than the turn is an answer, and not a question."""


class HistoryAwareSearch(Settings, title="history_aware"):
    """The options of `history_aware`, and the searches that they govern."""

    rewriter: Rewriter | None = None
    rewriter_timeout: float = Field(default=30.0, gt=0, le=86_400)
    k: int | None = Field(default=None, gt=0)
    parallel: bool = True

    @field_validator("rewriter", mode="before")
    @classmethod
    def _is_function(cls, given: object) -> object:
        return plain_function(given, "rewriter", "summarizer_from(model)")

    def plan(self, turn: Exchange, earlier: Sequence[Exchange]) -> QueryPlan:
        """Plans a turn's queries, with the rewriter if there is one. It blocks while the rewriter runs."""
        earlier = of_same_speaker(turn, earlier)
        if self.rewriter and earlier:
            question = self._rewritten(self.rewriter, turn.question, earlier)
            if subject_terms(question):
                return plan_with_rewrite(turn.question, question)
        return plan(turn, earlier)

    async def aplan(self, turn: Exchange, earlier: Sequence[Exchange]) -> QueryPlan:
        if self.rewriter and earlier:
            return await offload(self.plan, turn, earlier)
        return plan(turn, earlier)

    def search(self, plan: QueryPlan, search: Callable[[str], list[T]]) -> list[list[T]]:
        """Returns the results of each query. The first runs in this thread, and only its failure is raised."""
        first, *others = (partial(search, query) for query in plan.queries)
        waiting: Sequence[Callable[[], list[T]]] = others
        if self.parallel:
            waiting = [in_background(partial(copy_context().run, other)).result for other in others]
        results = [first()]
        for wait in waiting:
            try:
                results.append(wait())
            except Exception as error:
                self._warn_of_failed_search(error)
                results.append([])
        return results

    async def asearch(self, plan: QueryPlan, search: Callable[[str], Awaitable[list[T]]]) -> list[list[T]]:
        async def search_or_warn(query: str) -> list[T]:
            try:
                return await search(query)
            except Exception as error:
                self._warn_of_failed_search(error)
                return []

        first, *others = plan.queries
        if not self.parallel:
            return [await search(first), *[await search_or_warn(query) for query in others]]
        tasks = [asyncio.ensure_future(search_or_warn(query)) for query in others]
        try:
            return [await search(first), *await asyncio.gather(*tasks)]
        finally:
            for task in tasks:
                task.cancel()

    def _warn_of_failed_search(self, error: Exception) -> None:
        fix = " If the retriever cannot run searches at once, pass parallel=False." if self.parallel else ""
        logger.warning("A search with the conversation failed (%s), and is left out.%s", type(error).__name__, fix)

    def _rewritten(self, rewriter: Rewriter, turn: str, earlier: Sequence[Exchange]) -> str:
        """Asks the rewriter for a standalone question. If that fails, this logs a warning and returns ""."""
        try:
            reply: object = call(rewriter, _prompt(turn, earlier), timeout=self.rewriter_timeout)
        except Exception as error:
            fault = f"failed ({type(error).__name__})"
        else:
            if not isinstance(reply, str):
                fault = f"returned {type(reply).__name__}, not a string"
            elif (question := _question_in(reply)) and _is_rewrite(question, turn, earlier):
                return question
            else:
                fault = "returned no question"
        logger.warning("The rewriter %s, so this turn is searched for without it.", fault)
        return ""


def _prompt(turn: str, earlier: Sequence[Exchange]) -> str:
    """Writes the rewriter's prompt. Each message takes one line, so that none can pass for another speaker's."""
    lines = []
    for exchange in earlier:
        lines.append(f"User: {clipped(exchange.question, _EARLIER_MESSAGE_CHARACTERS)}")
        lines.append(f"Assistant: {clipped(exchange.answer, _EARLIER_MESSAGE_CHARACTERS)}")
    return encodable(_PROMPT.format(conversation="\n".join(lines), turn=clipped(turn, _TURN_CHARACTERS)))


def _question_in(reply: str) -> str:
    """Strips the thinking, the label and the quotation marks that a model may put around its question."""
    text = without_thinking(reply).rpartition(_LABEL)[2].strip()
    is_quoted = text[:1] + text[-1:] in ('""', "“”") and text.count('"') <= 2
    return encodable(text[1:-1] if is_quoted else text)


def _is_rewrite(reply: str, turn: str, earlier: Sequence[Exchange]) -> bool:
    """Tells whether a reply is the turn as a question, a request or keywords, rather than an answer or a refusal."""
    if reply == turn.strip():
        return True
    if len(reply) > len(turn) + _MAX_GROWTH or len(sentences(reply)) > len(sentences(turn)):
        return False
    shown = [turn]
    for exchange in earlier:
        shown.append(clipped(exchange.question, _EARLIER_MESSAGE_CHARACTERS))
        shown.append(clipped(exchange.answer, _EARLIER_MESSAGE_CHARACTERS))
    features = TurnFeatures(Exchange(reply))
    is_on_subject = any(features.keywords & keywords_of(text) for text in shown)
    return is_on_subject and features.could_be_request
