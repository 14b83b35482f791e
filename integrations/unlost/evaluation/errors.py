"""The ways in which a model under test fails."""

from http import HTTPStatus

from unlost.errors import UnlostError


class ModelError(UnlostError):
    """The model under test cannot be reached, refused a request, or returned something other than a reply.

    The message names the cause and what to do about it. A rate limit or a server error raises this only after the
    retries have run out.

    ```python
    from unlost.evaluation import ModelError, Runner, probe


    def forgets_to_return(messages):
        pass


    try:
        probe(Runner(forgets_to_return, progress=False))
    except ModelError as error:
        print(error)
    ```

    ```output
    The model returned a NoneType. Make it return the reply's text.
    ```
    """


class TransientError(ModelError):
    """A failure that may pass, such as a rate limit. `retry_after` is the server's Retry-After header."""

    def __init__(self, message: str, retry_after: str | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


def is_transient(status: int | None) -> bool:
    """Whether a request that got this HTTP status is worth sending again."""
    if status is None or status == HTTPStatus.NOT_IMPLEMENTED:
        return False
    is_server_error = 500 <= status < 600
    return is_server_error or status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
