"""The consolidation callback."""

import logging
import weakref
from typing import Any, NoReturn

from llama_index.core.callbacks.base_handler import BaseCallbackHandler

from unlost import ConfigurationError
from unlost.api.adapters import ConsolidationPlugin, Consolidator, policy_of

logger = logging.getLogger("unlost")

_ADVICE = "Wrap the LLM instead: llm = llama_index_unlost.with_callbacks(llm, callback)."


class _MisuseReporter(BaseCallbackHandler):
    """Reports the mistake of putting the callback in a CallbackManager."""

    def __init__(self) -> None:
        super().__init__(event_starts_to_ignore=[], event_ends_to_ignore=[])
        # Chat engines discard an LLM's CallbackManager, so a callback that was put there may get no event at all.
        # It therefore warns when it is garbage-collected, unless `with_callbacks` has taken it.
        self._warning_if_unused = weakref.finalize(
            self, logger.warning, "A ConsolidationCallback never acted: a CallbackManager cannot run it. %s", _ADVICE
        )

    def on_event_start(self, *args: Any, **kwargs: Any) -> NoReturn:
        self._warning_if_unused.detach()
        raise ConfigurationError(f"A handler in a CallbackManager cannot safely change a prompt. {_ADVICE}")

    def on_event_end(self, *args: Any, **kwargs: Any) -> None:
        """Nothing starts, so nothing ends."""

    def start_trace(self, trace_id: str | None = None) -> None:
        """The trace's first event reports the mistake."""

    def end_trace(self, trace_id: str | None = None, trace_map: dict[str, list[str]] | None = None) -> None:
        """Nothing was recorded."""


class ConsolidationCallback(ConsolidationPlugin, _MisuseReporter):
    """Restates, in each request, a task which the user gave over several turns.

    Attach it with `with_callbacks(llm, callback)`. It does not work in a `CallbackManager`, which cannot change a
    prompt. `unlost.consolidate` describes the settings in more detail.

    Args:
        strategy: How to restate. `"auto"` restates the open task in the newest user message, if that message adds to
            the task. `"recap"` restates the earlier user turns there, and `"snowball"` does so in every user message.
            `"restart"` replaces the turns with one user message, and `"rewrite"` has the `rewriter` merge them first.
        when: When to act. It is `"always"`, `"on_request"` for only inside `once()`, a number n for every n-th user
            turn, or a sync or async function from the messages to a bool.
        max_tokens: The most tokens that restated text may take. The default is a share of the budget, or 4,000 if
            there is no budget.
        pinned: Constraints to put in a line at the end of the newest user message, in every request.
        wording: An `unlost.Wording` that replaces the words around the restated turns, or fixes their language.
        rewriter: A sync or async function from a prompt to text, such as `summarizer_from(llm)`. With `"auto"` it
            picks the turns to restate. `"rewrite"` needs one.
        timeout: The seconds to wait for the rewriter before going on without it.
        examples: How many of the first user turns are few-shot examples, which are never restated or replaced.
        budget: An `unlost.Budget` to fit each whole request to.
        tokenizer: How to count tokens when there is no budget. See `unlost.TokenCounter`.

    ```python
    from llama_index.core.llms import ChatMessage, MockLLM

    from llama_index_unlost import ConsolidationCallback, with_callbacks

    echo = with_callbacks(MockLLM(), ConsolidationCallback())  # MockLLM replies with the prompt that it is sent.
    messages = [
        ChatMessage(role="user", content="Plan a trip for me."),
        ChatMessage(role="assistant", content="Perhaps Spain."),
        ChatMessage(role="user", content="It must be in Norway."),
    ]
    print(echo.chat(messages).message.content)
    ```

    ```output
    user: Plan a trip for me.
    assistant: Perhaps Spain.
    user: Plan a trip for me. It must be in Norway.
    assistant:
    ```
    """


def attached_policy(callback: object) -> Consolidator:
    """Returns the policy of a callback that `with_callbacks` is about to use."""
    if not isinstance(callback, ConsolidationCallback):
        raise ConfigurationError(
            f"with_callbacks takes ConsolidationCallback objects, not a {type(callback).__name__}. Pass each as an "
            "argument of its own, a Budget as budget=, and other handlers through Settings.callback_manager."
        )
    callback._warning_if_unused.detach()
    return policy_of(callback)
