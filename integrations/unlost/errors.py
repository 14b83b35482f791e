"""Every exception that unlost raises on purpose. Each message names the cause and the fix."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager


class UnlostError(Exception):
    """The base of all unlost's exceptions."""


class ConfigurationError(UnlostError, ValueError):
    """A setting or an argument is wrong, or a plugin was attached where it cannot act."""


class MessageError(UnlostError, ValueError):
    """A message, or a file of messages, cannot be read or stored."""


class BudgetError(UnlostError):
    """The parts of a prompt that cannot be cut exceed the budget. `parts` holds each one's tokens."""

    # Not a ValueError: LlamaIndex's synthesizers swallow those and answer "Empty Response".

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
    """A working-context block cannot be changed as asked."""


class StorageError(UnlostError):
    """The database cannot be opened, read or written."""


class UnfinishedReplyError(UnlostError):
    """A summarizer or a rewriter refused, or was cut off. It is logged, and never fails a turn."""

    def __init__(self, message: str, written: str = "") -> None:
        super().__init__(message)
        self.written = written
        """What the model had written when it reached its output limit."""


class MissingExtraError(UnlostError, ImportError):
    """An optional dependency is not installed."""


@contextmanager
def needs(feature: str, *, extra: str | None = None, package: str | None = None) -> Iterator[None]:
    """Turn an ImportError in the block into the command that installs our `extra`, or else `package`."""
    try:
        yield
    except MissingExtraError:
        raise
    except ImportError as error:
        command = f'pip install "unlost[{extra}]"' if extra else f'pip install "{package}"'
        raise MissingExtraError(f"{feature} needs a package that is missing ({error}). Run: {command}") from error
