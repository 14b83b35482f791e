"""One turn of a chain with memory: what the chain is given, and what is stored afterwards."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.documents import Document
from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig

from langchain_unlost.agent_state import store_history
from langchain_unlost.chain_io import joined, partial_reply_in, question_in, reply_in
from langchain_unlost.conversation_resolver import ConversationResolver, checkpointer_name, is_graph_state
from langchain_unlost.convert import MESSAGES, all_to_core, to_core
from langchain_unlost.output_watcher import OutputWatcher, with_handlers
from langchain_unlost.prompt_hook import MemoryHook, ReplyReader
from langchain_unlost.providers import is_blank, read
from langchain_unlost.reranker import HISTORY_TOKENS
from langchain_unlost.source_search import SourceSearch
from langchain_unlost.template_run import TemplateRun
from langchain_unlost.tracing import report_context, reported
from unlost import ConfigurationError, Conversation
from unlost.api.adapters import (
    AppRequest,
    Extent,
    Frame,
    MemoryTurn,
    RetryingCall,
    RoleOrder,
    TurnSettings,
    build_request,
    chats,
    written_history,
)
from unlost.messages.message import Message
from unlost.support.calls import offload
from unlost.support.settings import Settings

logger = logging.getLogger("unlost")

Invocation = tuple[Any, RunnableConfig]


class ChainSettings(Settings, title="with_memory"):
    input_key: str
    history_key: str
    output_key: str | None
    whole_history: bool
    store: bool

    @property
    def shares_placeholder(self) -> bool:
        """Whether one placeholder takes the history and the question."""
        return self.input_key == self.history_key


@dataclass
class Host:
    """What all turns of one chain share."""

    threads: ConversationResolver
    settings: ChainSettings
    takes_messages: bool
    """Whether the chain begins with a model. Otherwise it takes a dict."""
    search: SourceSearch | None = None
    structured: bool = False
    """Whether the output as a whole is the reply, even if it is a dict."""
    history_checked: bool = False
    warned_of_passages: bool = False


class ChainTurn:
    """Every method but the constructor may block."""

    def __init__(self, host: Host, given: Any, config: RunnableConfig, request: AppRequest) -> None:
        settings = host.settings
        if not isinstance(given, Mapping) and not host.takes_messages:
            raise ConfigurationError(
                f"This chain has to be given its history in a dict, and the input is a {type(given).__name__}. "
                f"Call it with {{{settings.input_key!r}: ...}}. If it begins with a retriever or a passthrough of the "
                f"question, put itemgetter({settings.input_key!r}) there, and pass on {settings.history_key!r} too."
            )
        self._host = host
        self._settings = settings
        self._config = config
        self._request = request
        self._inputs: Mapping[str, Any] = given if isinstance(given, Mapping) else {settings.input_key: given}
        self._question = question_in(self._inputs, settings.input_key)
        self._is_list = isinstance(self._question, list | tuple)
        self._listed = self._question if self._is_list else [self._question]
        self._is_text = isinstance(self._question, str) and not (host.takes_messages or settings.shares_placeholder)
        self._reader = _Reader(settings.history_key)

        self._turn: MemoryTurn | None = None
        self._chat: Conversation | None = None
        self._found: list[Document] = []
        self._frame: Frame | None = Frame()
        """None if the input differs from the stored history and may not be stored, so that it goes as it is."""
        self._waiting: chats.Unstored | None = None
        self._source: str | None = None
        self.call = RetryingCall(
            request.attempts,
            self._build,
            read,
            is_blank,
            is_answer=lambda chunk: not isinstance(chunk, Mapping),  # A dict may hold only the input or its sources.
            is_final=lambda: self._reader.acted or request.attempts.is_answered,
        )

    def retrieve(self) -> None:
        """Search for the question, if the chain has a retriever."""
        if (search := self._host.search) and (asked := self._conversation_so_far()):
            self._use(search, search.runnable.invoke(asked, self._config))

    async def aretrieve(self) -> None:
        if (search := self._host.search) and (asked := await offload(self._conversation_so_far)):
            self._use(search, await search.runnable.ainvoke(asked, self._config))

    def sources(self) -> list[Document]:
        return self._turn.sources(self._found) if self._turn else []

    def _conversation_so_far(self) -> list[Any]:
        """The latest messages with those that are not stored yet, or nothing if the user has said none of them."""
        self._turn = self._begin()
        if self._frame is None or self._chat is None:
            raise ConfigurationError(
                "with_memory(store=False) was given a history that differs from the stored one, so memory cannot place "
                "the retriever's passages. Pass only the new messages, or leave out retriever=."
            )
        new = [Message.of("user", self._question)] if self._is_text else self._frame.new
        messages = [*self._chat.recent(), *(message.to_dict() for message in new)]
        return messages if any(message["role"] == "user" for message in messages) else []

    def _use(self, search: SourceSearch, found: list[Document]) -> None:
        assert self._turn is not None
        self._found = found
        self._turn.use_passages(search.texts(found))

    def finish(self, output: Any) -> None:
        settings = self._settings
        if self._host.structured and isinstance(output, Mapping):
            output = {"output": output["raw"] if isinstance(output.get("raw"), BaseMessage) else output}
        if settings.store:
            self._store(reply_in(output, settings.output_key, {**self._inputs, settings.history_key: None}))
        self._check_passages()
        if self._reader.found is not None and not self._host.history_checked:
            self._host.history_checked = True
            if not self._reader.found:
                logger.warning(
                    "with_memory passed the history as %r, and no model was sent it. Add a MessagesPlaceholder of "
                    "that name to the prompt, or name the prompt's own with history_key=%s.",
                    settings.history_key,
                    repr(self._reader.likely_key) if self._reader.likely_key else "",
                )

    def _check_passages(self) -> None:
        latest = self._request.attempts.latest
        if latest and latest.owed_passages.texts and not self._host.warned_of_passages:
            self._host.warned_of_passages = True
            logger.warning(
                "No model was sent the retriever's passages. with_memory places them in a ChatPromptTemplate that has "
                "a MessagesPlaceholder named %r. If you build the messages yourself, put with_memory around the model.",
                self._settings.history_key,
            )

    def finish_stream(self, chunks: Sequence[Any], complete: bool) -> None:
        if complete:
            self.finish(joined(chunks))
        elif self._settings.store and (shown := partial_reply_in(joined(chunks), self._settings.output_key)):
            self._store(shown)

    def _store(self, reply: Sequence[BaseMessage]) -> None:
        assert self._turn is not None
        messages, keys = all_to_core(reply), [message.id for message in reply]
        if self._is_text:
            messages, keys = [Message.of("user", self._question), *messages], [None, *keys]
        self._turn.store(messages, keys, source=self._source, asked=self._waiting.entries if self._waiting else ())

    def _build(self) -> Invocation:
        self._turn = turn = self._turn or self._begin()
        if self._host.takes_messages:
            return self._for_model(turn)
        if self._frame is None:
            return self._inputs, self._config
        return self._for_template(turn)

    def _for_model(self, turn: MemoryTurn) -> Invocation:
        request = replace(self._request, passages_in_system=False, memory=turn, frame=self._frame)
        built = build_request([] if self._frame else self._listed, MESSAGES, request)
        if self._frame:
            report_context(turn.context(built.pending.prompt), self._config)
        return reported(built, self._config), with_handlers(self._config, self._reader, ReplyReader())

    def _for_template(self, turn: MemoryTurn) -> Invocation:
        """Only the template knows what it puts around the history, so a hook builds the request when it has run."""
        settings = self._settings
        built = turn.hand_out(MESSAGES, replace(self._request, consolidators=(), frame=self._frame))
        context = turn.context(built.pending.prompt)
        report_context(context, self._config)

        history = built.messages
        question: Any = context.query
        if not self._is_text and not settings.shares_placeholder:
            asked = max((index for index, message in enumerate(history) if message.type == "human"), default=0)
            history, current = history[:asked], history[asked:]
            question = current if self._is_list else current[-1]
        if history and not self._host.history_checked:
            self._reader.sought = to_core(history[0]).text
        hook = MemoryHook(built.pending, settings.history_key, self._request, self._config)
        config = with_handlers(self._config, self._reader, hook)
        config["configurable"] = {**config.get("configurable", {}), HISTORY_TOKENS: context.tokens}
        return {**self._inputs, settings.input_key: question, settings.history_key: history}, config

    def _begin(self) -> MemoryTurn:
        settings = self._settings
        # A side model inside a tool reads its caller's conversation, where a subagent would get a new one.
        self._chat = chat = self._host.threads.of(self._config, self._listed, as_tool=not settings.store)
        history = None if settings.shares_placeholder else self._inputs.get(settings.history_key)
        if history or (settings.whole_history and history is not None):
            self._sync_history(chat, history or ())
        turn = TurnSettings(
            # A side model's question may follow one that still awaits its answer.
            role_order=RoleOrder.AS_GIVEN if settings.store else RoleOrder.AS_WRITTEN,
            has_own_system=not self._host.takes_messages,
            is_whole_request=self._host.takes_messages,
            stores=settings.store,
        )
        if self._is_text:
            return chats.begin_turn(chat, replace(turn, question=self._question))
        is_whole = settings.whole_history and history is None and self._is_list
        return self._begin_with_messages(chat, turn, Extent.WHOLE if is_whole else Extent.INPUT)

    def _sync_history(self, chat: Conversation, history: Sequence[Any]) -> None:
        extent = Extent.WHOLE if self._settings.whole_history else Extent.HISTORY
        written = written_history(history, MESSAGES)
        # A prompt that is handed back may have merged messages, and then its ids are not theirs.
        ids = _ids(history) if len(history) == len(written) else [None] * len(written)
        if self._settings.store:
            chats.sync(chat, written, ids, extent=extent)
        elif chats.unstored(chat, written, ids, extent).entries:
            self._frame = None

    def _begin_with_messages(self, chat: Conversation, turn: TurnSettings, extent: Extent) -> MemoryTurn:
        """A new question waits for its reply, so that calls which overlap neither see nor part each other's turns.

        Anything else is stored now, which gives a large result a handle.
        """
        listed, store = self._listed, self._settings.store
        messages = [MESSAGES.to_core(message) for message in listed]
        new: list[Message] = []
        if store and is_graph_state(listed, self._config):
            self._source = checkpointer_name(chat, listed, self._config)
            state = store_history(chat, listed, self._source)
        else:
            unstored = chats.unstored(chat, messages, _ids(listed), extent)
            only_asks = all(message.role == "user" for message in unstored.messages)
            if unstored.only_adds and (only_asks or not store):
                self._waiting = unstored
                state, new = unstored.state, unstored.messages
            elif store:
                state = chats.sync(chat, messages, _ids(listed), extent=extent)
            else:
                self._frame, state = None, unstored.state

        if self._frame and self._host.takes_messages:
            self._frame = Frame.around_history([message for message in messages if chats.may_send(state, message)])
        if self._frame:
            self._frame = replace(self._frame, new=tuple(new))
        return chats.begin_turn(chat, turn, state)


def _ids(messages: Sequence[Any]) -> list[str | None]:
    return [getattr(message, "id", None) for message in messages]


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
