"""A model behind an OpenAI-compatible chat API."""

import logging
import os
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlsplit

import requests
from pydantic import Field

from unlost.errors import ConfigurationError, MessageError
from unlost.evaluation.errors import ModelError, TransientError, is_transient
from unlost.evaluation.request import Reply, Request
from unlost.messages.content import Reasoning
from unlost.messages.message import Message
from unlost.support.settings import Settings
from unlost.text.thinking import without_thinking

logger = logging.getLogger("unlost")

_CONNECT_TIMEOUT = 30
_THINKING_ROOM = 16_384
_LEAST_THINKING_ROOM = 512
_ADVICE = {
    401: "Put a valid key in {variable}.",
    403: "Check that the key in {variable} may use this model.",
    404: "Check the model's name, and the base URL, which often ends in /v1.",
}


class _Options(Settings, title="Endpoint"):
    model: str = Field(min_length=1)
    api_key_env: str | None
    timeout: float = Field(gt=0)


@dataclass(frozen=True)
class _Dialect:
    """What a server's answers have taught about the requests that it takes."""

    limit_field: str = "max_tokens"
    refused: tuple[str, ...] = ()
    thinking_room: int | None = None
    """A reasoning model's thoughts count against the reply's limit, so it gets this much more. None until it thinks."""

    def body(self, request: Request) -> dict[str, Any]:
        sampling = {"temperature": request.temperature, "seed": request.seed}
        sent = {name: value for name, value in sampling.items() if value is not None and name not in self.refused}
        return {"messages": request.messages, self.limit_field: request.max_tokens + (self.thinking_room or 0), **sent}

    def after_refusal(self, request: Request, reason: str) -> "_Dialect | None":
        """The next to try, if a change may help."""
        if self.limit_field == "max_tokens" and "max_completion_tokens" in reason:
            return replace(self, limit_field="max_completion_tokens")  # OpenAI's newer models take only this name.
        if refused := tuple(name for name in ("temperature", "seed") if name in self.body(request) and name in reason):
            # A temperature above 1 may just be out of range, which is the user's to correct.
            return replace(self, refused=self.refused + refused) if request.temperature <= 1 else None
        if self.thinking_room is None and "output limit was reached" in reason:
            return replace(self, thinking_room=_THINKING_ROOM)
        if (self.thinking_room or 0) > _LEAST_THINKING_ROOM and "token" in reason:  # It may not fit the window.
            return replace(self, thinking_room=(self.thinking_room or 0) // 2)
        return None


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
        self._dialect = _Dialect()
        self._answered = False

    def __repr__(self) -> str:
        return f"Endpoint({self.model!r}, base_url={self.base_url!r})"

    def _send(self, request: Request) -> Reply:
        dialect = self._dialect
        while True:
            response = self._post({"model": self.model, **dialect.body(request)})
            if response.status_code in (400, 422) and (other := dialect.after_refusal(request, _reason(response))):
                dialect = other
                continue
            reply, has_thought = self._read(response)
            if reply.cut_off and has_thought and dialect.thinking_room is None:
                dialect = replace(dialect, thinking_room=_THINKING_ROOM)
                continue
            self._learn(dialect)
            return reply

    def _learn(self, dialect: _Dialect) -> None:
        known = self._dialect
        if dialect.thinking_room is None:  # Another worker may have found that out meanwhile.
            dialect = replace(dialect, thinking_room=known.thinking_room)
        self._dialect = dialect
        for name in dialect.refused:
            if name not in known.refused:
                logger.warning("%s refuses the %s, so it uses its own, and runs may differ.", self.model, name)
        if dialect.thinking_room and not known.thinking_room:
            logger.warning(
                "%s thinks before it answers, so each request may use %s tokens more than the reply's limit.",
                self.model,
                f"{dialect.thinking_room:,}",
            )

    def _read(self, response: requests.Response) -> tuple[Reply, bool]:
        if response.status_code != 200:
            raise self._refusal(response)
        try:
            return _reply(body := response.json()), _has_thought(body)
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
        text = _reason(response)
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


def _reason(response: requests.Response) -> str:
    try:
        return str(response.json()["error"]["message"])
    except (ValueError, LookupError, TypeError):
        return response.text or response.reason or ""


def _has_thought(body: Any) -> bool:
    """Servers show thoughts in a field, a block, tags or the usage, where some count them in the total only."""
    message, usage = body["choices"][0]["message"], body.get("usage") or {}
    prompt, completion, total = (usage.get(f"{part}_tokens") or 0 for part in ("prompt", "completion", "total"))
    return bool(
        any(isinstance(part, Reasoning) for part in Message.parse({**message, "role": "assistant"}).parts)
        or "think>" in str(message.get("content"))
        or (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
        or total > prompt + completion
        or (completion and not message.get("content"))
    )


def _reply(body: Any) -> Reply:
    choice = body["choices"][0]
    text = without_thinking(Message.parse({**choice["message"], "role": "assistant"}).text)
    usage = body.get("usage") or {}
    prompt, completion = int(usage.get("prompt_tokens") or 0), int(usage.get("completion_tokens") or 0)
    return Reply(text, prompt, completion, estimated=not prompt, cut_off=choice.get("finish_reason") == "length")
