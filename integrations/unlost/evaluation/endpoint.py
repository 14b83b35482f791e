"""A model behind an OpenAI-compatible chat API."""

import logging
import os
from dataclasses import replace
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

import requests
from pydantic import Field

from unlost.errors import ConfigurationError, MessageError
from unlost.evaluation.errors import ModelError, TransientError, is_transient
from unlost.evaluation.request import Reply, Request
from unlost.evaluation.request_format import RequestFormat
from unlost.messages.content import Reasoning
from unlost.messages.message import Message
from unlost.support.settings import Settings
from unlost.text.thinking import without_thinking

logger = logging.getLogger("unlost")

_CONNECT_SECONDS = 30
_QUOTED_CHARACTERS = 300
_INVALID_REQUEST = (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY)
_ADVICE_BY_STATUS = {
    401: "Put a valid key in {variable}.",
    403: "Check that the key in {variable} may use this model.",
    404: "Check the model's name, and the base URL, which often ends in /v1.",
}


class _Options(Settings, title="Endpoint"):
    model: str = Field(min_length=1)
    api_key_env: str | None
    timeout: float = Field(gt=0)


class Endpoint:
    """A model behind an OpenAI-compatible chat API, such as OpenAI's, llama.cpp's, vLLM's or Ollama's.

    Pass it as the model of `probe`, `simulate` or `replay`. It needs no client library, and sends nothing until an
    experiment runs. It adapts to the server: a temperature or seed that the server refuses is left out, and a model
    that spends its reply on thinking gets up to 16,384 more tokens. Each of those changes logs a warning.

    Args:
        model: The model's name at the endpoint.
        base_url: The API's address, such as `http://localhost:8080/v1`. By default it is read from the environment
            variable `OPENAI_BASE_URL`.
        api_key_env: The name of the environment variable that holds the API key. By default `OPENAI_API_KEY` is sent
            if it is set.
        timeout: How many seconds to wait for one reply.

    Attributes:
        model: The model's name at the endpoint.
        base_url: The API's address, without a closing slash.

    Raises:
        ConfigurationError: There is no valid address, or the variable that `api_key_env` names is not set.

    ```python
    from unlost.evaluation import Endpoint

    endpoint = Endpoint("my-model", base_url="http://localhost:8080/v1/")
    print(endpoint)  # Pass it on, as in probe(endpoint).
    ```

    ```output
    Endpoint('my-model', base_url='http://localhost:8080/v1')
    ```
    """

    def __init__(
        self, model: str, *, base_url: str | None = None, api_key_env: str | None = None, timeout: float = 1800
    ) -> None:
        options = _Options(model=model, api_key_env=api_key_env, timeout=timeout)
        self.model = options.model
        self.base_url = _checked_url(base_url or os.environ.get("OPENAI_BASE_URL"))
        self._timeout = options.timeout
        self._key_variable = api_key_env or "OPENAI_API_KEY"
        self._key = os.environ.get(self._key_variable, "").strip()
        if api_key_env and not self._key:
            raise ConfigurationError("The variable named for the API key is not set. Give its name, and export it.")
        if not (self._key.isascii() and self._key.isprintable()):
            raise ConfigurationError(f"{self._key_variable} holds characters that no API key has. Set it again.")
        self._format = RequestFormat()
        self._has_answered = False

    def __repr__(self) -> str:
        return f"Endpoint({self.model!r}, base_url={self.base_url!r})"

    def _send(self, request: Request) -> Reply:
        """Returns the model's reply, changing the request's format until the server accepts it."""
        request_format = self._format
        while True:
            response = self._post({"model": self.model, **request_format.body(request)})
            if response.status_code in _INVALID_REQUEST:
                next_format = request_format.after_refusal(request, _error_message(response))
                if next_format is not None:
                    request_format = next_format
                    continue

            reply, has_thoughts = self._read(response)
            if reply.cut_off and has_thoughts and not request_format.thinking_tokens:
                request_format = request_format.with_room_to_think()
                continue

            self._remember(request_format)
            return reply

    def _remember(self, accepted: RequestFormat) -> None:
        """Keeps a format that worked for later requests, and warns of what is new in it."""
        known = self._format
        if not accepted.thinking_tokens:  # Another worker may have found meanwhile that the model thinks.
            accepted = replace(accepted, thinking_tokens=known.thinking_tokens)
        self._format = accepted

        for name in accepted.refused_fields:
            if name not in known.refused_fields:
                logger.warning("%s refuses the %s, so it uses its own, and runs may differ.", self.model, name)
        if accepted.thinking_tokens and not known.thinking_tokens:
            logger.warning(
                "%s thinks before it answers, so each request may use %s tokens more than the reply's limit.",
                self.model,
                f"{accepted.thinking_tokens:,}",
            )

    def _post(self, body: dict[str, Any]) -> requests.Response:
        try:
            response = requests.post(
                f"{self.base_url}/chat/completions",
                json=body,
                headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
                timeout=(min(_CONNECT_SECONDS, self._timeout), self._timeout),
                allow_redirects=False,
            )
        except requests.ReadTimeout:
            raise ModelError(f"{self.base_url} sent no reply in {self._timeout:g} s. Raise the timeout.") from None
        except requests.RequestException as error:
            cause = type(error).__name__
            message = f"Cannot reach {self.base_url} ({cause}). Check the URL, and that the server is running."
            if self._has_answered:  # The address is right, so the server is probably restarting.
                raise TransientError(message) from None
            raise ModelError(message) from None
        self._has_answered = True
        return response

    def _read(self, response: requests.Response) -> tuple[Reply, bool]:
        """Returns the reply in a response, and whether the model thought before giving it."""
        if response.status_code != HTTPStatus.OK:
            raise self._error_for(response)
        try:
            completion = response.json()
            return _reply_in(completion), _has_thoughts(completion)
        except (ValueError, LookupError, TypeError, AttributeError, MessageError):
            raise ModelError(
                f"{self.base_url} did not answer with a chat completion ({self._quote(response)}). "
                "Check the base URL, which often ends in /v1."
            ) from None

    def _error_for(self, response: requests.Response) -> ModelError:
        status = response.status_code
        message = f"{self.base_url} answered HTTP {status} ({self._quote(response)})."
        is_out_of_credit = "insufficient_quota" in response.text  # OpenAI sends this as a 429, but it will not pass.
        if is_transient(status) and not is_out_of_credit:
            return TransientError(message, response.headers.get("Retry-After"))
        if response.is_redirect:
            return ModelError(f"{message} Redirects are not followed: give the final address as the base URL.")
        advice = _ADVICE_BY_STATUS.get(status, "Change what the server objects to, and run again.")
        return ModelError(f"{message} {advice.format(variable=self._key_variable)}")

    def _quote(self, response: requests.Response) -> str:
        """Returns the server's own words as one short line, with the API key hidden."""
        text = _error_message(response)
        if self._key:
            text = text.replace(self._key, "***")
        return " ".join(text.split())[:_QUOTED_CHARACTERS]


def _checked_url(url: object) -> str:
    example = "such as http://localhost:8080/v1"
    if not url:
        raise ConfigurationError(
            f"No endpoint is given. Pass a base URL (--base-url) {example}, or set OPENAI_BASE_URL."
        )
    try:
        parts = urlsplit(str(url).strip())
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise ConfigurationError(f"The base URL is not an http or https address. Give one {example}.")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ConfigurationError(
            "The base URL holds a password or a query. Remove it, and put the key in the environment."
        )
    return parts.geturl().rstrip("/").removesuffix("/chat/completions")


def _error_message(response: requests.Response) -> str:
    try:
        return str(response.json()["error"]["message"])
    except (ValueError, LookupError, TypeError):
        return response.text or response.reason or ""


def _reply_in(completion: Any) -> Reply:
    choice = completion["choices"][0]
    message = Message.parse({**choice["message"], "role": "assistant"})
    usage = completion.get("usage") or {}
    prompt_tokens = int(usage.get("prompt_tokens") or 0)
    return Reply(
        text=without_thinking(message.text),
        prompt_tokens=prompt_tokens,
        completion_tokens=int(usage.get("completion_tokens") or 0),
        estimated=not prompt_tokens,
        cut_off=choice.get("finish_reason") == "length",
    )


def _has_thoughts(completion: Any) -> bool:
    """Whether the model spent tokens on thinking. Each kind of server shows that in its own way."""
    message = completion["choices"][0]["message"]
    parts = Message.parse({**message, "role": "assistant"}).parts
    if any(isinstance(part, Reasoning) for part in parts) or "think>" in str(message.get("content")):
        return True

    usage = completion.get("usage") or {}
    details = usage.get("completion_tokens_details") or {}
    if details.get("reasoning_tokens"):
        return True

    prompt_tokens = usage.get("prompt_tokens") or 0
    completion_tokens = usage.get("completion_tokens") or 0
    total_tokens = usage.get("total_tokens") or 0
    is_counted_only_in_total = total_tokens > prompt_tokens + completion_tokens
    has_tokens_but_no_text = completion_tokens > 0 and not message.get("content")
    return is_counted_only_in_total or has_tokens_but_no_text
