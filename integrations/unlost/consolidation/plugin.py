"""The base class of the consolidation callbacks and the middleware, in both adapters."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

from unlost.consolidation.policy import DEFAULT_TIMEOUT, Consolidator, When
from unlost.consolidation.rewriting import Rewriter
from unlost.consolidation.wording import DEFAULT_STRATEGY, Strategy, Wording
from unlost.tokens import Tokenizer
from unlost.tokens.budget import Budget


class ConsolidationPlugin:
    """Takes the settings of `unlost.consolidate`. A subclass names it before the framework's own base class."""

    def __init__(
        self,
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
    ) -> None:
        self._policy = Consolidator(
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
        super().__init__()

    def once(self) -> AbstractContextManager[None]:
        """Returns a context manager inside which this plugin acts on every call, whatever `when` says.

        It affects only the current thread or task, so one plugin can serve many users at once. Use it with
        `when="on_request"`, for example behind a "try again" button. It works the same way on the callbacks of both
        frameworks and on the middleware.

        ```python
        from langchain_core.prompts import ChatPromptTemplate

        from langchain_unlost import ConsolidationCallback

        recap = ConsolidationCallback("recap", when="on_request")
        template = ChatPromptTemplate([("placeholder", "{history}"), ("human", "{input}")])
        inputs = {"history": [("human", "Plan a trip."), ("ai", "Perhaps Spain.")], "input": "It must be in Norway."}
        with recap.once():
            prompt = template.invoke(inputs, {"callbacks": [recap]})
        print(prompt.messages[-1].content)
        ```

        ```output
        What I have said so far (later points override earlier ones):
        - Plan a trip.

        Now: It must be in Norway.
        ```
        """
        return self._policy.once()


def policy_of(plugin: ConsolidationPlugin) -> Consolidator:
    """Returns a plugin's policy. It is a function so that the plugins' public classes gain no attribute."""
    return plugin._policy
