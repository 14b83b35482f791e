"""`unlost.consolidate`: consolidation of plain message dicts, for an app with no framework."""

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
    """Restates what the user said over several turns, so that the model reads the whole task in one place.

    Send the result to the model, and keep your original messages as the history.

    Args:
        messages: The conversation, as OpenAI-style message dicts. They are not changed.
        strategy: How to restate. `"auto"` puts the earlier pieces of a task before a turn that adds to that task.
            `"recap"` lists the task's earlier user turns in the current turn, and `"snowball"` does so in every turn.
            `"restart"` replaces the task's turns with one user turn, which quotes only the latest answer. `"rewrite"`
            is like `"restart"`, but has `rewriter` merge the turns into one request.
        when: On which turns to act. It is `"always"`, a number n for every n-th user turn, or a sync or async function
            from the messages to a bool. Turns that memory has evicted count toward n. A callback or a middleware also
            takes `"on_request"`, and then acts only inside `with callback.once():`.
        max_tokens: The most tokens that restated text may take. The default is the `recap` share of the budget, or 15%
            of the limit of the memory that built the prompt, or else 4,000. It can lower a budget's share, but not
            raise it. `"restart"` and `"rewrite"` may by default also use the room of the turns that they replace.
        pinned: One or more constraints to repeat in a line at the end of the current user turn. They are added on
            every call, whatever `when` says.
        wording: A `Wording` with other words to put around the restated turns, or with a fixed language.
        rewriter: A sync or async function from a prompt to a model's reply. `"rewrite"` needs one, and falls back to
            `"restart"` if it fails. Under `"auto"` it picks the turns to restate, and the rules decide if it fails.
        timeout: How many seconds the rewriter may take.
        examples: How many leading user turns are few-shot examples, which are neither restated nor replaced. It is not
            needed for turns named `example_user`, for those before memory's history, or for a LangChain template's.
        budget: A `Budget` to fit the whole request to.
        tokenizer: How to count tokens when there is no budget. It takes any form that `TokenCounter` does.
        question: The user's own words, if the last user turn also holds passages or a template's text. That other
            text then stays outside the restatement.
        tools: The JSON schemas of the request's tools, which count toward the budget.

    Returns:
        A new list of message dicts.

    Raises:
        BudgetError: The parts of the request that cannot be cut exceed `budget`.
        ConfigurationError: An argument is wrong.
        MessageError: A message is not a dict with a known role.

    ```python
    import unlost

    messages = [
        {"role": "user", "content": "Plan a trip for me."},
        {"role": "assistant", "content": "Perhaps Spain."},
        {"role": "user", "content": "It must be in Norway."},
    ]
    print(unlost.consolidate(messages)[-1]["content"])
    ```

    ```output
    Plan a trip for me. It must be in Norway.
    ```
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

    request = AppRequest(consolidators=(policy,), tools=schemas, question=question)
    built = build_request(DICTS.checked(messages), DICTS, request)
    return [DICTS.copy(message) for message in built.messages]
