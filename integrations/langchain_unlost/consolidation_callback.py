"""Consolidation from a callback, on a chain that is otherwise unchanged.

The callback changes the prompt through PromptHook. LangChain does not document that this works, so the callback checks
each model call, and warns if its prompt was not consolidated.
"""

import logging
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.prompt_values import ChatPromptValue
from langchain_core.runnables import ensure_config

from langchain_unlost.convert import MESSAGES
from langchain_unlost.prompt_hook import PromptHook, build_in_place
from langchain_unlost.providers import UNKNOWN
from langchain_unlost.template_run import TemplateRun
from unlost.api.adapters import AppRequest, ConsolidationPlugin, find_tag, policy_of

logger = logging.getLogger("unlost")

_NO_TEMPLATE = (
    "this model call did not come from a chat prompt template that ran under the callback. Pass the callback in the "
    "chain's config, or use with_callbacks(model, callback), or ConsolidationMiddleware in an agent"
)
_NO_TURNS = (
    "the history reaches the model as one string, which has no turns to restate. Use a chat model and a "
    "ChatPromptTemplate with a MessagesPlaceholder for the history"
)


class _WarningHook(PromptHook):
    """Holds the callback's own state. ConsolidationPlugin's constructor, which takes the settings, calls this one."""

    def __init__(self) -> None:
        super().__init__()
        self._warned_reasons: set[str] = set()
        self._has_acted = False


class ConsolidationCallback(ConsolidationPlugin, _WarningHook):
    """A callback that restates, in a chain's prompt, a task which the user gave over several turns.

    Pass it in the chain's config. It acts on the output of the chain's `ChatPromptTemplate`. For a model that is called
    without such a template, use `with_callbacks(model, callback)`. `unlost.consolidate` describes the settings in more
    detail.

    A template may put other text around the user's question. In a chain without memory, the callback takes the question
    from the variable named `input`, `question`, `query` or the like. Failing that, it takes the only variable in that
    message whose name does not suggest passages.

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
        rewriter: A sync or async function from a prompt to text, such as `summarizer_from(model)`. With `"auto"` it
            picks the turns to restate. `"rewrite"` needs one.
        timeout: The seconds to wait for the rewriter before going on without it.
        examples: How many of the first user turns are few-shot examples, which are never restated or replaced.
        budget: An `unlost.Budget` to fit each whole request to.
        tokenizer: How to count tokens when there is no budget. See `unlost.TokenCounter`.

    ```python
    from langchain_core.language_models import ParrotFakeChatModel
    from langchain_core.prompts import ChatPromptTemplate

    from langchain_unlost import ConsolidationCallback

    parrot = ParrotFakeChatModel()  # It replies with the last message that it is sent.
    chain = ChatPromptTemplate([("placeholder", "{history}"), ("human", "{input}")]) | parrot
    history = [("user", "Plan a trip for me."), ("assistant", "Perhaps Spain.")]
    config = {"callbacks": [ConsolidationCallback()]}
    print(chain.invoke({"history": history, "input": "It must be in Norway."}, config).content)
    ```

    ```output
    Plan a trip for me. It must be in Norway.
    ```
    """

    def on_chat_model_start(self, serialized: Any, messages: list[list[BaseMessage]], **kwargs: Any) -> None:
        super().on_chat_model_start(serialized, messages, **kwargs)
        # A step between the template and the model may have made new messages, which lack the tag.
        follows_template = kwargs.get("parent_run_id") in self._chains_with_template
        if not follows_template and not all(map(_was_consolidated, messages)):
            self._cannot_act(_NO_TEMPLATE)

    def on_llm_start(self, serialized: Any, prompts: list[str], **kwargs: Any) -> None:
        if not self._has_acted:
            self._cannot_act(_NO_TURNS)

    def _on_template_output(self, run: TemplateRun, value: Any) -> None:
        if run.flattens_history:
            self._cannot_act(_NO_TURNS)
        if isinstance(value, ChatPromptValue):
            request = AppRequest(consolidators=(policy_of(self),), target=UNKNOWN)
            build_in_place(value, run, request, ensure_config())
            self._has_acted = True

    def _cannot_act(self, reason: str) -> None:
        if reason not in self._warned_reasons:
            self._warned_reasons.add(reason)
            logger.warning("ConsolidationCallback cannot act here: %s.", reason)


def _was_consolidated(messages: list[BaseMessage]) -> bool:
    tag = find_tag(messages, MESSAGES)
    return tag is not None and bool(tag.request.consolidators)
