"""A model behind an OpenAI-compatible chat API."""

import os
from typing import Any
from urllib.parse import urlsplit

import requests
from pydantic import Field

from unlost.errors import ConfigurationError, MessageError
from unlost.evaluation.exchange import ModelError, Reply, Request, TransientError, is_transient
from unlost.messages import Message
from unlost.settings import Settings

_CONNECT_TIMEOUT = 30
_ADVICE = {
    401: "Put a valid key in {variable}.",
    403: "Check that the key in {variable} may use this model.",
    404: "Check the model's name, and the base URL, which often ends in /v1.",
}


class _Options(Settings, title="Endpoint"):
    model: str = Field(min_length=1)
    api_key_env: str | None
    timeout: float = Field(gt=0)


class Endpoint:
    """A model behind an OpenAI-compatible chat API.

    Args:
        model: its name at the endpoint.
        base_url: such as http://localhost:8080/v1. Left out, it is read from OPENAI_BASE_URL.
        api_key_env: the environment variable that holds the key. Left out, OPENAI_API_KEY is sent if it is set.
        timeout: the seconds to wait for one reply.
    """

    def __init__(
        self, model: str, *, base_url: str | None = None, api_key_env: str | None = None, timeout: float = 1800
    ) -> None:
        options = _Options(model=model, api_key_env=api_key_env, timeout=timeout)
        self.model = options.model
        self.base_url = _checked(base_url or os.environ.get("OPENAI_BASE_URL"))
        self._timeout = options.timeout
        self._variable = api_key_env or "OPENAI_API_KEY"
        self._key = os.environ.get(self._variable, "").strip()
        if api_key_env and not self._key:
            raise ConfigurationError("The variable named for the API key is not set. Give its name, and export it.")
        if not (self._key.isascii() and self._key.isprintable()):
            raise ConfigurationError(f"{self._variable} holds characters that no API key has. Set it again.")
        self._limit_field = "max_tokens"
        self._answered = False

    def __repr__(self) -> str:
        return f"Endpoint({self.model!r}, base_url={self.base_url!r})"

    def _send(self, request: Request) -> Reply:
        field = self._limit_field
        body = {"model": self.model, "messages": request.messages, field: request.max_tokens}
        sampling = {"temperature": request.temperature, "seed": request.seed}
        response = self._post(body | {name: value for name, value in sampling.items() if value is not None})
        if response.status_code == 400 and field == "max_tokens" and "max_completion_tokens" in response.text:
            self._limit_field = "max_completion_tokens"  # OpenAI's newer models take only this name.
            return self._send(request)
        if response.status_code != 200:
            raise self._refusal(response)
        try:
            return _reply(response.json())
        except (ValueError, LookupError, TypeError, AttributeError, MessageError):
            raise ModelError(
                f"{self.base_url} did not answer with a chat completion ({self._detail(response)}). "
                "Check the base URL, which often ends in /v1."
            ) from None

    def _post(self, body: dict[str, Any]) -> requests.Response:
        try:
            response = requests.post(
                f"{self.base_url}/chat/completions",
                json=body,
                headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
                timeout=(min(_CONNECT_TIMEOUT, self._timeout), self._timeout),
                allow_redirects=False,
            )
        except requests.ReadTimeout:
            raise ModelError(f"{self.base_url} sent no reply in {self._timeout:g} s. Raise the timeout.") from None
        except requests.RequestException as error:
            # A server that has answered before is probably restarting. One that never has is probably a typo.
            raise (TransientError if self._answered else ModelError)(
                f"Cannot reach {self.base_url} ({type(error).__name__}). Check the URL, and that the server is running."
            ) from None
        self._answered = True
        return response

    def _refusal(self, response: requests.Response) -> ModelError:
        status = response.status_code
        message = f"{self.base_url} answered HTTP {status} ({self._detail(response)})."
        if is_transient(status) and "insufficient_quota" not in response.text:
            return TransientError(message, response.headers.get("Retry-After"))
        if response.is_redirect:
            return ModelError(f"{message} Redirects are not followed: give the final address as the base URL.")
        advice = _ADVICE.get(status, "Change what the server objects to, and run again.")
        return ModelError(f"{message} {advice.format(variable=self._variable)}")

    def _detail(self, response: requests.Response) -> str:
        try:
            text = str(response.json()["error"]["message"])
        except (ValueError, LookupError, TypeError):
            text = response.text or response.reason or ""
        return " ".join((text.replace(self._key, "***") if self._key else text).split())[:300]


def _checked(url: object) -> str:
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


def _reply(body: Any) -> Reply:
    choice = body["choices"][0]
    text = Message.parse({**choice["message"], "role": "assistant"}).text
    usage = body.get("usage") or {}
    prompt, completion = int(usage.get("prompt_tokens") or 0), int(usage.get("completion_tokens") or 0)
    return Reply(text, prompt, completion, estimated=not prompt, cut_off=choice.get("finish_reason") == "length")
