"""One turn of a chain with memory: what the chain is given, and what is stored afterwards."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.documents import Document
from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig

from langchain_unlost.chain_io import join_chunks, partial_reply_in, question_in, reply_in
from langchain_unlost.conversation_resolver import ConversationResolver
from langchain_unlost.convert import MESSAGES, all_to_core, to_core
from langchain_unlost.graph_config import checkpointer_name, is_graph_state
from langchain_unlost.graph_state import store_history
from langchain_unlost.history_key_check import HistoryKeyCheck
from langchain_unlost.output_watcher import with_handlers
from langchain_unlost.prompt_hook import MemoryHook, ReplyReader
from langchain_unlost.providers import is_blank, read_reply
from langchain_unlost.reranker import HISTORY_TOKENS
from langchain_unlost.source_search import SourceSearch, conversation_for_search
from langchain_unlost.tracing import report_context, traced_messages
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
"""The input and the config with which the wrapped chain is called."""


class ChainSettings(Settings, title="with_memory"):
    """The plain arguments of `with_memory`, validated."""

    input_key: str
    history_key: str
    output_key: str | None
    whole_history: bool
    store: bool

    @property
    def shares_placeholder(self) -> bool:
        """Whether one placeholder takes both the history and the question."""
        return self.input_key == self.history_key


@dataclass
class ChainSetup:
    """What all the turns of one chain share."""

    conversations: ConversationResolver
    settings: ChainSettings
    takes_messages: bool
    """Whether the chain begins with a model. Otherwise it takes a dict."""
    search: SourceSearch | None = None
    has_structured_output: bool = False
    """Whether the output as a whole is the reply, even if it is a dict."""
    has_checked_history_key: bool = False
    has_warned_of_passages: bool = False


class ChainTurn:
    """Call `retrieve`, send the request through `sender`, then `finish`. Every method but the constructor may block."""

    def __init__(self, setup: ChainSetup, given: Any, config: RunnableConfig, request: AppRequest) -> None:
        settings = setup.settings
        if not isinstance(given, Mapping) and not setup.takes_messages:
            raise ConfigurationError(
                f"This chain has to be given its history in a dict, and the input is a {type(given).__name__}. "
                f"Call it with {{{settings.input_key!r}: ...}}. If it begins with a retriever or a passthrough of the "
                f"question, put itemgetter({settings.input_key!r}) there, and pass on {settings.history_key!r} too."
            )
        self._setup = setup
        self._settings = settings
        self._config = config
        self._request = request
        self._inputs: Mapping[str, Any] = given if isinstance(given, Mapping) else {settings.input_key: given}

        self._question = question_in(self._inputs, settings.input_key)
        self._is_list = isinstance(self._question, list | tuple)
        self._input_messages = self._question if self._is_list else [self._question]
        needs_messages = setup.takes_messages or settings.shares_placeholder
        self._is_template_text = isinstance(self._question, str) and not needs_messages
        """Whether the question is a string that a template will write into a message of its own."""

        self._turn: MemoryTurn | None = None
        self._chat: Conversation | None = None
        self._found: list[Document] = []
        self._frame: Frame | None = Frame()
        """What stands around the stored history. None if the input goes to the chain as it is, which happens when it
        differs from the stored history and may not be stored."""
        self._unstored: chats.Unstored | None = None
        """The input's new messages, if they are to be stored together with the reply."""
        self._checkpointer: str | None = None

        self._watcher = HistoryKeyCheck(settings.history_key)

    def sender(self) -> RetryingCall[Invocation]:
        """Returns the call that builds this turn's request and sends it."""
        attempts = self._request.attempts
        return RetryingCall(
            attempts,
            self._build,
            read_reply,
            is_blank,
            is_answer=lambda chunk: not isinstance(chunk, Mapping),  # A dict may hold only the input or its sources.
            is_final=lambda: self._watcher.has_acted or attempts.is_answered,
        )

    def retrieve(self) -> None:
        """Searches for the question's passages, if the chain has a retriever."""
        search = self._setup.search
        if search is None:
            return
        if messages := self._conversation_for_search():
            self._use_passages(search, search.runnable.invoke(messages, self._config))

    async def aretrieve(self) -> None:
        search = self._setup.search
        if search is None:
            return
        if messages := await offload(self._conversation_for_search):
            self._use_passages(search, await search.runnable.ainvoke(messages, self._config))

    def sources(self) -> list[Document]:
        """Returns the retrieved documents that the model was sent."""
        return self._turn.sources(self._found) if self._turn else []

    def finish(self, output: Any) -> None:
        """Stores the turn, and warns if no model was sent its history or its passages."""
        settings = self._settings
        if self._setup.has_structured_output and isinstance(output, Mapping):
            raw = output.get("raw")  # With include_raw=True, this is the model's own message.
            output = {"output": raw if isinstance(raw, BaseMessage) else output}
        if settings.store:
            input_keys = {*self._inputs, settings.history_key}
            self._store(reply_in(output, settings.output_key, input_keys))
        self._check_passages()
        self._request.attempts.release()
        if self._watcher.was_sent is not None and not self._setup.has_checked_history_key:
            self._setup.has_checked_history_key = True
            self._watcher.warn_if_unsent()

    def finish_stream(self, chunks: Sequence[Any], is_complete: bool) -> None:
        """Finishes a streamed turn. If the stream broke off, the text that it had shown is stored."""
        if is_complete:
            self.finish(join_chunks(chunks))
        elif self._settings.store:
            shown = partial_reply_in(join_chunks(chunks), self._settings.output_key)
            if shown:
                self._store(shown)

    def _conversation_for_search(self) -> list[Any]:
        self._turn = self._begin()
        if self._frame is None or self._chat is None:
            raise ConfigurationError(
                "with_memory(store=False) was given a history that differs from the stored one, so memory cannot place "
                "the retriever's passages. Pass only the new messages, or leave out retriever=."
            )
        new = [Message.of("user", self._question)] if self._is_template_text else self._frame.new
        return conversation_for_search(self._chat, new)

    def _use_passages(self, search: SourceSearch, found: list[Document]) -> None:
        assert self._turn is not None
        self._found = found
        self._turn.use_passages(search.texts(found))

    def _check_passages(self) -> None:
        latest = self._request.attempts.latest
        if latest and latest.owed_passages.texts and not self._setup.has_warned_of_passages:
            self._setup.has_warned_of_passages = True
            logger.warning(
                "No model was sent the retriever's passages. with_memory places them in a ChatPromptTemplate that has "
                "a MessagesPlaceholder named %r. If you build the messages yourself, put with_memory around the model.",
                self._settings.history_key,
            )

    def _store(self, reply: Sequence[BaseMessage]) -> None:
        assert self._turn is not None
        messages = all_to_core(reply)
        keys = [message.id for message in reply]
        if self._is_template_text:
            messages.insert(0, Message.of("user", self._question))
            keys.insert(0, None)
        asked = self._unstored.entries if self._unstored else ()
        self._turn.store(messages, keys, source=self._checkpointer, asked=asked)

    def _build(self) -> Invocation:
        self._turn = turn = self._turn or self._begin()
        if self._setup.takes_messages:
            return self._build_for_model(turn)
        if self._frame is None:
            return self._inputs, self._config
        return self._build_for_template(turn)

    def _build_for_model(self, turn: MemoryTurn) -> Invocation:
        """A model takes the whole prompt, so the request is built here."""
        request = replace(self._request, passages_in_system=False, memory=turn, frame=self._frame)
        if self._frame:
            built = build_request([], MESSAGES, request)
            report_context(turn.context(built.pending.prompt), self._config)
        else:
            built = build_request(self._input_messages, MESSAGES, request)
        return traced_messages(built, self._config), with_handlers(self._config, self._watcher, ReplyReader())

    def _build_for_template(self, turn: MemoryTurn) -> Invocation:
        """Only the template knows what it puts around the history, so a hook builds the request when it has run."""
        settings = self._settings
        built = turn.hand_out(MESSAGES, replace(self._request, consolidators=(), frame=self._frame))
        context = turn.context(built.pending.prompt)
        report_context(context, self._config)

        history = built.messages
        question: Any = context.query
        if not self._is_template_text and not settings.shares_placeholder:
            history, current_turn = _split_at_last_question(history)
            question = current_turn if self._is_list else current_turn[-1]
        if history and not self._setup.has_checked_history_key:
            self._watcher.first_message = to_core(history[0]).text

        hook = MemoryHook(built.pending, settings.history_key, self._request, self._config)
        config = with_handlers(self._config, self._watcher, hook)
        config["configurable"] = {**config.get("configurable", {}), HISTORY_TOKENS: context.tokens}
        return {**self._inputs, settings.input_key: question, settings.history_key: history}, config

    def _begin(self) -> MemoryTurn:
        """Finds the conversation, compares the input with it, and opens memory's turn."""
        settings = self._settings
        # With store=False, a model inside a tool reads its caller's conversation, where a subagent would get a new one.
        chat = self._setup.conversations.resolve(self._config, self._input_messages, as_tool=not settings.store)
        self._chat = chat

        history = None if settings.shares_placeholder else self._inputs.get(settings.history_key)
        if history or (settings.whole_history and history is not None):
            self._sync_history(chat, history or ())

        turn_settings = TurnSettings(
            # A guard's question may follow the user's, which still awaits its answer.
            role_order=RoleOrder.AS_GIVEN if settings.store else RoleOrder.AS_WRITTEN,
            has_own_system=not self._setup.takes_messages,
            is_whole_request=self._setup.takes_messages,
            stores=settings.store,
        )
        if self._is_template_text:
            return chats.begin_turn(chat, turn_settings._replace(question=self._question))
        is_whole_history = settings.whole_history and history is None and self._is_list
        return self._begin_with_messages(chat, turn_settings, Extent.WHOLE if is_whole_history else Extent.INPUT)

    def _sync_history(self, chat: Conversation, history: Sequence[Any]) -> None:
        """Stores what is new in a history that the caller has passed."""
        extent = Extent.WHOLE if self._settings.whole_history else Extent.HISTORY
        written = written_history(history, MESSAGES)
        # The caller may hand back a prompt in which unlost had merged messages. Its ids then belong to none of them.
        ids = _ids(history) if len(history) == len(written) else [None] * len(written)
        if self._settings.store:
            chats.sync(chat, written, ids, extent=extent)
        elif chats.unstored(chat, written, ids, extent).entries:
            self._frame = None

    def _begin_with_messages(self, chat: Conversation, turn_settings: TurnSettings, extent: Extent) -> MemoryTurn:
        """Opens the turn for an input of messages.

        A new question waits to be stored with its reply, so that calls which overlap neither see nor split each
        other's turns. Anything else is stored now, so that a large tool result has a handle when it is cut.
        """
        given = self._input_messages
        stores = self._settings.store
        messages = [MESSAGES.to_core(message) for message in given]
        new: list[Message] = []
        if stores and is_graph_state(given, self._config):
            self._checkpointer = checkpointer_name(chat, given, self._config)
            state = store_history(chat, given, self._checkpointer)
        else:
            unstored = chats.unstored(chat, messages, _ids(given), extent)
            only_asks = all(message.role == "user" for message in unstored.messages)
            if unstored.only_adds and (only_asks or not stores):
                self._unstored = unstored
                state = unstored.state
                new = unstored.messages
            elif stores:
                state = chats.sync(chat, messages, _ids(given), extent=extent)
            else:
                self._frame = None
                state = unstored.state

        if self._frame and self._setup.takes_messages:
            self._frame = Frame.around_history([message for message in messages if chats.may_send(state, message)])
        if self._frame:
            self._frame = replace(self._frame, new=tuple(new))
        return chats.begin_turn(chat, turn_settings, state)


def _split_at_last_question(messages: list[BaseMessage]) -> tuple[list[BaseMessage], list[BaseMessage]]:
    start = max((index for index, message in enumerate(messages) if message.type == "human"), default=0)
    return messages[:start], messages[start:]


def _ids(messages: Sequence[Any]) -> list[str | None]:
    return [getattr(message, "id", None) for message in messages]
