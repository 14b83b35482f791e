"""One turn of a chain with memory: what the chain is given, and what is stored afterwards."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig, patch_config

from langchain_unlost.convert import all_from_core, all_to_core, to_core
from langchain_unlost.prompt_hook import FittingHook
from langchain_unlost.replies import joined, partial_reply_in, question_in, reply_in
from langchain_unlost.retrying import Attempts, Witness, with_handlers
from langchain_unlost.stage import BUDGET, QUESTION
from langchain_unlost.templates import TemplateRun
from langchain_unlost.threads import conversation_of
from langchain_unlost.tracing import report_context
from unlost import ConfigurationError, Context, Conversation, Memory
from unlost.memory import hosting
from unlost.messages import Message
from unlost.settings import Settings

logger = logging.getLogger("unlost")


class Keys(Settings, title="with_memory"):
    input_key: str
    history_key: str
    output_key: str | None

    @property
    def shared(self) -> bool:
        """Whether one placeholder takes the history and the question."""
        return self.input_key == self.history_key


@dataclass
class Host:
    """What all turns of one chain share."""

    memory: Memory
    keys: Keys
    tools: Sequence[Mapping[str, Any]] | None
    """The schemas bound to a chain that begins with a model, and so takes messages. None for one that takes a dict."""
    history_checked: bool = False


class Turn:
    """Every method but the constructor may block."""

    _chat: Conversation
    _request: hosting.Request
    _context: Context

    def __init__(self, host: Host, given: Any, config: RunnableConfig) -> None:
        if not isinstance(given, Mapping) and host.tools is None:
            raise ConfigurationError(
                f"This chain has to be given its history in a dict, and the input is a {type(given).__name__}. "
                f"Call it with {{{host.keys.input_key!r}: ...}}. If it begins with a retriever or a passthrough of the "
                f"question, put itemgetter({host.keys.input_key!r}) there, and pass on {host.keys.history_key!r} too."
            )
        self._host, self._config = host, config
        self._inputs: Mapping[str, Any] = given if isinstance(given, Mapping) else {host.keys.input_key: given}
        self._question = question_in(self._inputs, host.keys.input_key)
        self._as_query = isinstance(self._question, str) and host.tools is None and not host.keys.shared
        self._reader = _Reader(host.keys.history_key)
        self.attempts = Attempts(self._build, self._reader)

    def finish(self, output: Any) -> None:
        self._store(reply_in(output, self._host.keys.output_key, {**self._inputs, self._host.keys.history_key: None}))
        if self._reader.found is not None and not self._host.history_checked:
            self._host.history_checked = True
            if not self._reader.found:
                logger.warning(
                    "with_memory passed the history as %r, and no model was sent it. Add a MessagesPlaceholder of "
                    "that name to the prompt, or name the prompt's own with history_key=%s.",
                    self._host.keys.history_key,
                    repr(self._reader.likely_key) if self._reader.likely_key else "",
                )

    def finish_stream(self, chunks: Sequence[Any], complete: bool) -> None:
        if complete:
            self.finish(joined(chunks))
        elif shown := partial_reply_in(joined(chunks), self._host.keys.output_key):
            self._store(shown)

    def _store(self, reply: Sequence[BaseMessage]) -> None:
        asked = [Message.of("user", str(self._question))] if self._as_query else []
        hosting.add(self._chat, [*asked, *all_to_core(reply)], [*[None] * len(asked), *(one.id for one in reply)])

    def _build(self, overflow: Exception | None) -> tuple[Any, RunnableConfig]:
        if overflow is None:
            self._chat = conversation_of(self._host.memory, self._config)
            self._request = self._begin()
        else:
            self._request = hosting.shrunk(self._request, self._context, overflow) or self._request
        self._context = context = hosting.assemble(self._chat, self._request)
        report_context(context, self._config)
        prompt, keys = hosting.typed_messages(context), self._host.keys
        if self._host.tools is not None:
            return all_from_core(prompt), with_handlers(self._config, self._reader)

        question: Any
        if self._as_query:
            history, question = prompt, context.query
        elif keys.shared:
            history, question = prompt, None
        else:
            asked = max((i for i, message in enumerate(prompt) if message.role == "user"), default=0)
            history, current = prompt[:asked], all_from_core(prompt[asked:])
            question = current if isinstance(self._question, list | tuple) else current[-1]
        if history and not self._host.history_checked:
            self._reader.sought = history[0].text
        # A Budget is for the whole prompt, and only the template knows what it puts around the history.
        budget = hosting.options_of(self._chat).budget
        hooks = [FittingHook(budget, keys.history_key)] if budget else []
        config = with_handlers(self._config, self._reader, *hooks)
        config = patch_config(config, configurable={QUESTION: context.query, BUDGET: budget})
        return {**self._inputs, keys.input_key: question, keys.history_key: all_from_core(history)}, config

    def _begin(self) -> hosting.Request:
        """A question in words waits for its reply. Messages are stored now, so that the core can cut and pair them."""
        listed = self._question if isinstance(self._question, list | tuple) else [self._question]
        messages = [to_core(message) for message in listed]
        if not self._host.keys.shared and (history := self._inputs.get(self._host.keys.history_key)):
            hosting.sync(self._chat, all_to_core(history), whole=True)
        if self._as_query:
            return hosting.Request(query=str(self._question), inline_system=True)
        hosting.sync(self._chat, messages, [getattr(message, "id", None) for message in listed])
        return hosting.Request(tools=self._host.tools or (), inline_system=self._host.tools is None)


class _Reader(Witness):
    """Also notices whether any model is sent the history, and which key the prompt may have meant for it."""

    raise_error = True
    sought = ""
    likely_key = ""
    found: bool | None = None

    def __init__(self, history_key: str) -> None:
        self._history_key = history_key

    def on_chain_start(self, serialized: Any, inputs: Any, **kwargs: Any) -> None:
        if kwargs.get("run_type") != "prompt":
            return
        run = TemplateRun.of(serialized, inputs)
        used = run.uses(self._history_key)
        if self.sought:
            self.found = self.found or used
        if not used and run.unfilled:
            self.likely_key = name = run.unfilled[0]
            if run.requires(name):  # The template is about to raise a KeyError that does not name the fix.
                raise ConfigurationError(
                    f"The prompt needs {name!r}, and with_memory passes the history as {self._history_key!r}. If that "
                    f"is the history's place, set history_key={name!r}. Otherwise add it to the input."
                )

    def on_chat_model_start(self, serialized: Any, messages: list[list[BaseMessage]], **kwargs: Any) -> None:
        if self.sought:
            self.on_llm_start(serialized, [message.text for message in all_to_core(messages[0])])

    def on_llm_start(self, serialized: Any, prompts: list[str], **kwargs: Any) -> None:
        if self.sought:
            # A later stage may restate or cut the text, so a few words of it are enough.
            words = self.sought.strip().partition("\n")[0][:20]
            self.found = self.found or any(words in prompt for prompt in prompts)
