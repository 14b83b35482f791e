"""The exceptions that unlost raises on purpose. Each message names the cause and the fix."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager


class UnlostError(Exception):
    """The base class of all unlost's exceptions. Catch it to handle any of them.

    ```python
    import unlost

    try:
        unlost.Memory().conversation("c1").add({"role": "robot", "content": "Beep."})
    except unlost.UnlostError as error:
        print(type(error).__name__)
    ```

    ```output
    MessageError
    ```
    """


class ConfigurationError(UnlostError, ValueError):
    """A setting or an argument is wrong, or a plugin was attached where it cannot act. It is also a `ValueError`.

    ```python
    import unlost

    try:
        unlost.Memory(max_tokens=-1)
    except unlost.ConfigurationError as error:
        print(error)
    ```

    ```output
    Memory: max_tokens is -1. Input should be greater than or equal to 50
    ```
    """


class MessageError(UnlostError, ValueError):
    """A message, or a file of messages, cannot be read or stored. It is also a `ValueError`.

    ```python
    import unlost

    try:
        unlost.Memory().conversation("c1").add({"role": "robot", "content": "Beep."})
    except unlost.MessageError as error:
        print(error)
    ```

    ```output
    Message 1: Unknown message role 'robot'. Use one of: system, developer, user, assistant, tool, function.
    ```
    """


class BudgetError(UnlostError):
    """The parts of a prompt that cannot be cut, such as the system text and the tools, exceed the budget.

    It is not a `ValueError`, because LlamaIndex's synthesizers swallow those and answer "Empty Response".

    Attributes:
        limit: The budget, in tokens.
        parts: The tokens that each part of the prompt needs, by the part's name.

    ```python
    import unlost

    chat = unlost.Memory(max_tokens=100).conversation("c1")
    try:
        chat.context("Hello", system="Answer politely. " * 100)
    except unlost.BudgetError as error:
        print(error.limit, error.parts)
    ```

    ```output
    100 {'system prompt': 305, 'framing': 4}
    ```
    """

    def __init__(self, limit: int, parts: Mapping[str, int]) -> None:
        super().__init__(limit, dict(parts))
        self.limit = limit
        self.parts = {name: tokens for name, tokens in parts.items() if tokens}

    def __str__(self) -> str:
        sizes = ", ".join(f"{name} {tokens}" for name, tokens in self.parts.items())
        return (
            f"The prompt needs at least {sum(self.parts.values())} tokens ({sizes}), but the budget is "
            f"{self.limit}. Raise max_tokens (or the budget's window), or shorten the largest of those parts."
        )


class BlockError(UnlostError, ValueError):
    """A block, which is a labelled text that every prompt shows, cannot be changed as asked.

    The block may be missing or read-only, or the new value may be too long or not text. It is also a `ValueError`.

    ```python
    import unlost

    chat = unlost.Memory().conversation("c1")
    try:
        chat.blocks["profile"] = 42
    except unlost.BlockError as error:
        print(error)
    ```

    ```output
    A block holds text, not int. Convert it with str() or json.dumps().
    ```
    """


class StorageError(UnlostError):
    """The database cannot be opened, read or written.

    ```python
    import unlost

    memory = unlost.Memory("chat.db")
    chat = memory.conversation("c1")
    memory.close()
    try:
        chat.add({"role": "user", "content": "Hello"})
    except unlost.StorageError as error:
        print(error)
    ```

    ```output
    This Memory is closed. Make a new one to go on.
    ```
    """


class UnfinishedReplyError(UnlostError):
    """A summarizer or a rewriter refused, or was cut off. unlost logs this error, and the turn goes on.

    Attributes:
        written: What the model had written when it reached its output limit.
    """

    def __init__(self, message: str, written: str = "") -> None:
        super().__init__(message)
        self.written = written


class MissingExtraError(UnlostError, ImportError):
    """An optional dependency is not installed.

    The message ends with the command that installs it, such as `pip install "unlost[qdrant]"`. It is also an
    `ImportError`.
    """


@contextmanager
def needs(feature: str, *, extra: str | None = None, package: str | None = None) -> Iterator[None]:
    """Turns an ImportError in the block into a MissingExtraError that gives the install command.

    Args:
        feature: What needs the import. It is the subject of the error's first sentence.
        extra: The extra of unlost that installs the dependency.
        package: The package to install, if no extra has it.
    """
    try:
        yield
    except MissingExtraError:
        raise
    except ImportError as error:
        requirement = f"unlost[{extra}]" if extra else package
        raise MissingExtraError(
            f'{feature} needs a package that is missing ({error}). Run: pip install "{requirement}"'
        ) from error
