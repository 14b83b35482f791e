"""Consolidation with no framework."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from unlost.consolidation.policy import DEFAULT_TIMEOUT, Consolidator, When
from unlost.consolidation.rewriting import Rewriter
from unlost.consolidation.wording import DEFAULT_STRATEGY, Strategy, Wording
from unlost.errors import ConfigurationError
from unlost.request.building import build_request
from unlost.request.formats import DICTS
from unlost.request.pending import AppRequest
from unlost.tokens import Tokenizer
from unlost.tokens.budget import Budget


def consolidate(
    messages: Iterable[Mapping[str, Any]],
    strategy: Strategy = DEFAULT_STRATEGY,
    *,
    when: When = "always",
    max_tokens: int | None = None,
    pinned: str | Sequence[str] = (),
    wording: Wording | None = None,
    rewriter: Rewriter | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    examples: int = 0,
    budget: Budget | None = None,
    tokenizer: Tokenizer = None,
    question: str | None = None,
    tools: Iterable[Mapping[str, Any]] = (),
) -> list[dict[str, Any]]:
    """Restate what the user said over several turns. Returns a new list; send that, and store the original.

    Args:
        messages: OpenAI-style message dicts.
        strategy: "auto" keeps the history, and restates the open task in the current turn if that turn adds to it.
            "recap" restates the earlier user turns in the current one, and "snowball" in every one. "restart" sends
            one user turn with only the latest answer. "rewrite" has `rewriter` merge the turns first.
        when: "always", a number n for every n-th user turn (evicted ones count), or a sync or async function from the
            messages to a bool. A callback also takes "on_request", to fire only inside `with callback.once():`.
        max_tokens: the most that restated text may take. By default a share of the budget, or of the memory that
            built the prompt, or else 4,000. It can only lower a budget's; restart and rewrite also get the room of
            the turns that they replace. Over it auto adds nothing, and the others cut long turns and keep the newest,
            then the first, then the rest from the newest back.
        pinned: constraints to put in a line at the end of the current user turn, on every call, whatever `when` says.
        wording: other words around the restated turns, or a fixed language.
        rewriter: a sync or async function from a prompt to text. Under auto it picks the turns to restate, in any
            language. If it fails, auto uses its rules and rewrite uses restart.
        timeout: how many seconds the rewriter may take.
        examples: how many leading user turns are few-shot examples, which are neither restated nor replaced. Those
            named "example_user", those before memory's history and a LangChain template's are known without it.
        budget: a budget to fit the whole request to.
        tokenizer: how to count when there is no budget; see TokenCounter.
        question: the user's own words, if the last user turn also holds passages or a template's text. Those
            then stay outside the restatement.
        tools: the JSON schemas of the request's tools, which count toward the budget.
    """
    policy = Consolidator(
        strategy,
        when=when,
        max_tokens=max_tokens,
        pinned=pinned,
        wording=wording,
        rewriter=rewriter,
        timeout=timeout,
        examples=examples,
        budget=budget,
        tokenizer=tokenizer,
    )
    if policy.when == "on_request":
        raise ConfigurationError('when="on_request" is for callbacks. Call consolidate only when you want it to act.')
    if not isinstance(question, str | None):
        raise ConfigurationError(f"question must be a string, not {type(question).__name__}. Pass the user's words.")
    schemas = list(tools) if isinstance(tools, Iterable) else None
    if schemas is None or not all(isinstance(schema, Mapping) for schema in schemas):
        raise ConfigurationError("tools must be a list of dicts. Pass the JSON schemas that the request is sent with.")
    built = build_request(DICTS.checked(messages), DICTS, AppRequest((policy,), tools=schemas, question=question))
    return list(map(DICTS.copy, built.messages))
