"""One turn of a chain with memory: what the chain is given, and what is stored afterwards."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig

from langchain_unlost.agent_state import store_history
from langchain_unlost.convert import MESSAGES, all_to_core, to_core
from langchain_unlost.prompt_hook import FittingHook, ReplyReader
from langchain_unlost.providers import read
from langchain_unlost.replies import joined, partial_reply_in, question_in, reply_in
from langchain_unlost.templates import TemplateRun
from langchain_unlost.threads import Threads, checkpointer_name, is_graph_state
from langchain_unlost.tracing import report_context, reported
from langchain_unlost.watching import OutputWatcher, with_handlers
from unlost import ConfigurationError, Context, Conversation
from unlost.memory import hosting
from unlost.memory.tape.syncing import Extent
from unlost.memory.window.assembly import Inputs
from unlost.memory.window.context import prompt_of
from unlost.messages import Message
from unlost.prompt.receiving import as_written
from unlost.prompt.transit import hand_over
from unlost.providers.in_place import InPlace
from unlost.providers.target import Target
from unlost.request import Request
from unlost.retry import Attempts
from unlost.settings import Settings

logger = logging.getLogger("unlost")


class Keys(Settings, title="with_memory"):
    input_key: str
    history_key: str
    output_key: str | None
    whole_history: bool

    @property
    def shared(self) -> bool:
        """Whether one placeholder takes the history and the question."""
        return self.input_key == self.history_key


@dataclass
class Host:
    """What all turns of one chain share."""

    threads: Threads
    keys: Keys
    tools: Sequence[Mapping[str, Any]] | None
    """The schemas bound to a chain that begins with a model, and so takes messages. None for one that takes a dict."""
    target: Target
    structured: bool = False
    """Whether the output as a whole is the reply, even if it is a dict."""
    history_checked: bool = False


class Exchange:
    """Every method but the constructor may block."""

    _chat: Conversation
    _assembly: Inputs
    _source: str | None = None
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
        self._listed = self._question if isinstance(self._question, list | tuple) else [self._question]
        self._as_query = isinstance(self._question, str) and host.tools is None and not host.keys.shared
        self._reader = _Reader(host.keys.history_key)
        self.attempts = Attempts(
            self._build,
            lambda: hosting.sent_tokens(self._context),
            lambda: self._reader.acted,
            lambda: hosting.receipt_of(self._context),
            read,
        )

    def finish(self, output: Any) -> None:
        if self._host.structured and isinstance(output, Mapping):
            output = {"output": output["raw"] if isinstance(output.get("raw"), BaseMessage) else output}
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
        hosting.add(
            self._chat, [*asked, *all_to_core(reply)], [*[None] * len(asked), *(one.id for one in reply)], self._source
        )

    def _build(self, limit: int | None) -> tuple[Any, RunnableConfig]:
        if not hasattr(self, "_assembly"):
            self._chat = self._host.threads.of(self._config, self._listed)
            self._assembly = self._begin()
        self._context = context = hosting.assemble(self._chat, replace(self._assembly, max_tokens=limit))
        report_context(context, self._config)
        prompt, keys = prompt_of(context), self._host.keys
        history = hand_over(prompt, MESSAGES)
        if self._host.tools is not None:
            tools, target = self._host.tools, self._host.target
            if isinstance(self._question, list | tuple):
                history = InPlace(self._question, MESSAGES, target).restored(history)
            prepared = Request(history, MESSAGES, tools=tools, passages_in_system=False, target=target).prepare()
            return reported(prepared, self._config), with_handlers(self._config, self._reader, ReplyReader())

        question: Any = context.query
        if not self._as_query and not keys.shared:
            asked = max((i for i, message in enumerate(history) if message.type == "human"), default=0)
            history, current = history[:asked], history[asked:]
            question = current if isinstance(self._question, list | tuple) else current[-1]
        if history and not self._host.history_checked:
            self._reader.sought = to_core(history[0]).text
        # Only the template knows what it puts around the history.
        config = with_handlers(self._config, self._reader, FittingHook(prompt, keys.history_key, self._host.target))
        return {**self._inputs, keys.input_key: question, keys.history_key: history}, config

    def _begin(self) -> Inputs:
        """A question in words waits for its reply. Messages are stored now, so that the core can cut and pair them."""
        keys = self._host.keys
        history = None if keys.shared else self._inputs.get(keys.history_key)
        if history or (keys.whole_history and history is not None):
            extent = Extent.WHOLE if keys.whole_history else Extent.HISTORY
            written, ids = as_written(history, MESSAGES), [getattr(message, "id", None) for message in history]
            # A prompt that is handed back may have merged messages, and then its ids are not theirs.
            hosting.sync(self._chat, written, ids if len(ids) == len(written) else None, extent=extent)
        if self._as_query:
            return Inputs(query=str(self._question), inline_system=True)
        listed = self._listed
        if is_graph_state(listed, self._config):
            self._source = checkpointer_name(self._chat, listed, self._config)
            store_history(self._chat, listed, self._source)
        else:
            is_whole = keys.whole_history and history is None and isinstance(self._question, list | tuple)
            ids = [getattr(message, "id", None) for message in listed]
            hosting.sync(self._chat, all_to_core(listed), ids, extent=Extent.WHOLE if is_whole else Extent.INPUT)
        tools = self._host.tools
        return Inputs(tools=tools or (), inline_system=tools is None, whole=tools is not None)


class _Reader(OutputWatcher):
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
            self.on_llm_start(serialized, [message.text for message in all_to_core(messages[0][:16])])

    def on_llm_start(self, serialized: Any, prompts: list[str], **kwargs: Any) -> None:
        if self.sought:
            # A later stage may restate or cut the text, so a few words of it are enough.
            words = self.sought.strip().partition("\n")[0][:20]
            self.found = self.found or any(words in prompt for prompt in prompts)
