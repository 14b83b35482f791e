"""When to send a request again after a rate limit or an outage, and when to give up."""

import time
from collections.abc import Callable
from typing import NoReturn, cast

from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_exponential

from unlost.evaluation.errors import ModelError, TransientError
from unlost.evaluation.request import Reply, Request
from unlost.support.client_errors import seconds_until

ATTEMPTS = 9
_LONGEST_WAIT_SECONDS = 15 * 60
_BACKOFF = wait_exponential(max=60)


def send_with_retries(send: Callable[[Request], Reply], request: Request, report: Callable[[str], None]) -> Reply:
    """Returns `send(request)`, trying again after each TransientError. `report` gets a line before each wait."""

    def report_wait(state: RetryCallState) -> None:
        report(f"{_error_of(state)} Trying again in {state.upcoming_sleep:.0f} s.")

    retrying = Retrying(
        retry=retry_if_exception_type(TransientError),
        wait=_seconds_to_wait,
        stop=lambda state: state.attempt_number == ATTEMPTS or state.upcoming_sleep > _LONGEST_WAIT_SECONDS,
        sleep=time.sleep,
        before_sleep=report_wait,
        retry_error_callback=_give_up,
    )
    return retrying(send, request)


def _seconds_to_wait(state: RetryCallState) -> float:
    """Returns the wait that the server asked for, or else one that doubles with each attempt."""
    asked = seconds_until(_error_of(state).retry_after, time.time())
    return _BACKOFF(state) if asked is None else asked


def _give_up(state: RetryCallState) -> NoReturn:
    error = _error_of(state)
    if state.attempt_number == ATTEMPTS:
        reason = f"It failed {ATTEMPTS} times."
    else:
        reason = f"It asks for {state.upcoming_sleep:.0f} s of rest."
    raise ModelError(f"{error} {reason} Run again later; a run with a cache resumes.") from error


def _error_of(state: RetryCallState) -> TransientError:
    assert state.outcome is not None
    return cast(TransientError, state.outcome.exception())
