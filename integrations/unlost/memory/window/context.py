"""`Context`: a prompt that memory has built, and its account of what it kept, cut and dropped."""

from dataclasses import asdict
from functools import cached_property
from typing import Any

from unlost.memory.window import display
from unlost.memory.window.context_parts import ContextPart, list_parts, region_tokens
from unlost.memory.window.sources import Sources
from unlost.prompt.prompt import Prompt
from unlost.prompt.rendering import layout_of, render
from unlost.text.plurals import counted


class Context:
    """A prompt that fits its budget. `Conversation.context` returns one.

    Send `messages` to a model. Print the context to see what the prompt kept, cut and dropped, and why. A notebook
    shows the same table in colour.

    ```python
    import unlost

    chat = unlost.Memory(max_tokens=1000, system="Be brief.").conversation("c1")
    chat.add({"role": "user", "content": "I am Ada."}, {"role": "assistant", "content": "Hello, Ada."})
    print(chat.context("Who am I?"))
    ```

    ```output
    3 messages, 35 of 1000 tokens: system 7, queue 16, question 8, framing 4
    #  region    tokens  fate  origin               text (reason)
    0  system         7  kept  instructions         Be brief.
    1  queue          8  kept  user message 1       I am Ada.
    2  queue          8  kept  assistant message 2  Hello, Ada.
    -  question       8  kept  query                Who am I? (sent by the caller)
    -  framing        4  kept  the chat template    (opens the reply)
    ```
    """

    def __init__(self, prompt: Prompt, sources: Sources) -> None:
        self._prompt = prompt
        self._sources = sources

    @cached_property
    def messages(self) -> list[dict[str, Any]]:
        """The prompt as OpenAI-style message dicts. They do not include `query`, so add that after them."""
        return [message.to_dict() for message in render(layout_of(self._prompt))]

    @property
    def query(self) -> str | None:
        """The question that was passed to `Conversation.context`, or None if there was none.

        A question that is too large for the budget is cut, so send this text rather than your own copy.
        """
        return self._prompt.turns[-1].words if self._prompt.incoming else None

    @property
    def tokens(self) -> int:
        """An upper bound on the request's size in tokens. It includes the tools' schemas and `query`."""
        return self._prompt.tokens

    @property
    def max_tokens(self) -> int:
        """The budget that the prompt was fitted to, in tokens."""
        return self._prompt.limit or 0

    @cached_property
    def parts(self) -> list[ContextPart]:
        """Every part of the prompt from head to tail, then whatever was left out. Their tokens add up to `tokens`."""
        return list_parts(self._prompt, self._sources)

    def to_dict(self) -> dict[str, Any]:
        """Returns the account of the prompt as JSON data. It holds no message's text, so it is safe to put in a trace.

        Returns:
            A dict with the ids `conversation` and `user`, the sizes `tokens` and `max_tokens`, `evicted`, and `parts`.
            `evicted` says whether old messages left the window to make room for this prompt. Each of the `parts` has
            the fields of a `ContextPart`, except `text`.

        ```python
        import unlost

        chat = unlost.Memory(max_tokens=1000).conversation("c1", user="ada")
        chat.add({"role": "user", "content": "My locker code is 7731."})
        account = chat.context().to_dict()
        print(account["user"], account["max_tokens"], account["evicted"])
        for part in account["parts"]:
            print(part["region"], part["tokens"], part["origin"])
        ```

        ```output
        ada 1000 False
        queue 12 user message 1
        framing 4 the chat template
        ```
        """
        parts = [asdict(part) for part in self.parts]
        for part in parts:
            del part["text"]
        memory = self._prompt.memory
        return {
            "conversation": memory.conversation if memory else None,
            "user": memory.user if memory else None,
            "tokens": self.tokens,
            "max_tokens": self.max_tokens,
            "evicted": self._sources.evicted,
            "parts": parts,
        }

    def __repr__(self) -> str:
        return f"<Context: {self._heading()}>"

    def __str__(self) -> str:
        return display.as_text(self._heading(), self._tokens_by_region(), self.parts)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        return display.as_html(self._heading(), self._tokens_by_region(), self.parts, self.max_tokens)

    def _heading(self) -> str:
        return f"{counted(len(self.messages), 'message')}, {self.tokens} of {self.max_tokens} tokens"

    def _tokens_by_region(self) -> dict[str, int]:
        return region_tokens(self._prompt)


def prompt_of(context: Context) -> Prompt:
    """Returns the typed prompt behind a context. It is for unlost's own use, so it is not an attribute."""
    return context._prompt


def sources_of(context: Context) -> Sources:
    """Returns what on the tape a context was made from."""
    return context._sources
