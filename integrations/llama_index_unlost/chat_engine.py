"""A chat engine in which memory builds the whole prompt, passages included."""

from collections.abc import AsyncGenerator, Generator, Sequence
from typing import Any

from llama_index.core import Settings
from llama_index.core.callbacks import trace_method
from llama_index.core.chat_engine.types import AgentChatResponse, BaseChatEngine, StreamingAgentChatResponse
from llama_index.core.llms import LLM, ChatMessage, ChatResponse, MessageRole
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import MetadataMode, NodeWithScore, QueryBundle
from llama_index.core.tools import ToolOutput

from llama_index_unlost.convert import all_to_core
from llama_index_unlost.events import MemoryEvent, report
from llama_index_unlost.llm_call import Arguments, LLMCall
from llama_index_unlost.memory import TieredMemory
from llama_index_unlost.postprocessor import HeadTailPostprocessor
from llama_index_unlost.providers import target_of, untracked_options
from llama_index_unlost.wrapped_llm import WrappedLLM
from unlost.api.adapters import AppRequest, Frame, RoleOrder, TurnSettings, chats, closed
from unlost.messages.message import Message
from unlost.support.calls import offload, shielded


class TieredChatEngine(BaseChatEngine):
    """The engine that `as_chat_engine` returns for a TieredMemory."""

    def __init__(
        self,
        retriever: BaseRetriever,
        memory: TieredMemory,
        llm: LLM,
        prefix_messages: Sequence[ChatMessage],
        node_postprocessors: Sequence[BaseNodePostprocessor],
    ) -> None:
        self._retriever = retriever
        self._memory = memory
        self._llm = llm
        self._prefix = all_to_core(prefix_messages)
        self._postprocessors = _ranking_best_first(node_postprocessors)
        self.callback_manager = Settings.callback_manager
        for postprocessor in self._postprocessors:
            postprocessor.callback_manager = self.callback_manager

    @property
    def chat_history(self) -> list[ChatMessage]:
        return self._memory.get_all()

    def reset(self) -> None:
        self._memory.reset()

    @trace_method("chat")
    def chat(self, message: str, chat_history: list[ChatMessage] | None = None) -> AgentChatResponse:
        turn = self._begin(message, chat_history)
        response = turn.call.send(turn.llm.chat)
        text = response.message.content or ""
        turn.store(text)
        return AgentChatResponse(response=text, **turn.sources())

    @trace_method("chat")
    async def achat(self, message: str, chat_history: list[ChatMessage] | None = None) -> AgentChatResponse:
        turn = await self._abegin(message, chat_history)
        response = await turn.call.asend(turn.llm.achat)
        text = response.message.content or ""
        await shielded(turn.store, text)
        return AgentChatResponse(response=text, **turn.sources())

    @trace_method("chat")
    def stream_chat(self, message: str, chat_history: list[ChatMessage] | None = None) -> StreamingAgentChatResponse:
        turn = self._begin(message, chat_history)
        stream = turn.store_when_read(turn.call.stream(turn.llm.stream_chat))
        return StreamingAgentChatResponse(chat_stream=stream, is_writing_to_memory=False, **turn.sources())

    @trace_method("chat")
    async def astream_chat(
        self, message: str, chat_history: list[ChatMessage] | None = None
    ) -> StreamingAgentChatResponse:
        turn = await self._abegin(message, chat_history)
        stream = turn.astore_when_read(await turn.call.astream(turn.llm.astream_chat))
        return StreamingAgentChatResponse(achat_stream=stream, is_writing_to_memory=False, **turn.sources())

    def _begin(self, question: str, history: list[ChatMessage] | None) -> "_EngineTurn":
        if history is not None:
            self._memory.set(history)
        nodes = self._retriever.retrieve(question)
        for postprocessor in self._postprocessors:
            nodes = postprocessor.postprocess_nodes(nodes, QueryBundle(question))
        return _EngineTurn(self._memory, self._llm, self._prefix, question, nodes)

    async def _abegin(self, question: str, history: list[ChatMessage] | None) -> "_EngineTurn":
        if history is not None:
            await self._memory.aset(history)
        nodes = await self._retriever.aretrieve(question)
        for postprocessor in self._postprocessors:
            if hasattr(postprocessor, "apostprocess_nodes"):  # Early 0.12 releases lack it.
                nodes = await postprocessor.apostprocess_nodes(nodes, QueryBundle(question))
            else:
                nodes = await offload(postprocessor.postprocess_nodes, nodes, QueryBundle(question))
        return await offload(_EngineTurn, self._memory, self._llm, self._prefix, question, nodes)


class _EngineTurn:
    """One question: its request, its sources, and the storing of it together with its reply."""

    def __init__(
        self, memory: TieredMemory, llm: LLM, prefix: Sequence[Message], question: str, nodes: list[NodeWithScore]
    ) -> None:
        # A wrapped LLM's settings go into this turn's own request, so that the request is built only once.
        policies, budget = (), None
        if isinstance(llm, WrappedLLM):
            policies, budget = llm.policies, llm.budget
            llm = llm.llm
        self.llm = llm
        self._question = Message.of("user", question)
        self._nodes = nodes
        self._sent_nodes: list[NodeWithScore] = []
        self._tool_outputs: list[ToolOutput] = []
        self._options = untracked_options(self.llm)

        settings = TurnSettings(role_order=RoleOrder.AS_GIVEN, is_whole_request=True)
        self._turn = chats.begin_turn(memory.chat, settings)
        self._turn.use_passages([found.node.get_content(MetadataMode.LLM) for found in nodes])
        request = AppRequest(
            consolidators=tuple(policies),
            budget=budget,
            target=target_of(self.llm, self._options),
            passages_in_system=False,
            memory=self._turn,
            frame=Frame.of(prefix, [self._question]),
        )
        self.call = LLMCall([], request, self._arguments)

    def sources(self) -> dict[str, Any]:
        """Returns the response's fields that list the sources. A retried stream changes both lists in place."""
        return {"sources": self._tool_outputs, "source_nodes": self._sent_nodes}

    def store(self, reply: str) -> None:
        self._turn.store([self._question, Message.of("assistant", reply)])

    def store_when_read(self, chunks: Generator[ChatResponse, None, None]) -> Generator[ChatResponse, None, None]:
        """Yields the chunks, and then stores the turn. If the stream breaks off, the text shown so far is stored."""
        shown, is_complete = "", False
        try:
            for chunk in chunks:
                shown += chunk.delta or ""
                yield chunk
            is_complete = True
        finally:
            chunks.close()
            if shown or is_complete:
                self.store(shown)

    async def astore_when_read(self, chunks: AsyncGenerator[ChatResponse, None]) -> AsyncGenerator[ChatResponse, None]:
        shown, is_complete = "", False
        try:
            async with closed(chunks):
                async for chunk in chunks:
                    shown += chunk.delta or ""
                    yield chunk
            is_complete = True
        finally:
            if shown or is_complete:
                await shielded(self.store, shown)

    def _arguments(self, built: list[ChatMessage] | None) -> Arguments:
        """Notes which passages the built request holds, and returns the arguments for the LLM's chat method."""
        nodes = self._turn.sources(self._nodes)
        self._sent_nodes[:] = nodes
        asked = {"message": self._question.text}
        self._tool_outputs[:] = [
            ToolOutput(tool_name="retriever", content=str(nodes), raw_input=asked, raw_output=nodes)
        ]
        report(MemoryEvent, self._turn.context().to_dict)
        role = self.llm.metadata.system_role  # Some models want their instructions under another role.
        messages = [
            one.model_copy(update={"role": role}) if one.role == MessageRole.SYSTEM else one for one in built or ()
        ]
        return (messages,), self._options


def _ranking_best_first(postprocessors: Sequence[BaseNodePostprocessor]) -> list[BaseNodePostprocessor]:
    """Memory decides where the passages stand, so a HeadTailPostprocessor only selects and ranks them."""
    if not any(isinstance(one, HeadTailPostprocessor) for one in postprocessors):
        postprocessors = [*postprocessors, HeadTailPostprocessor(scores="ignore")]
    best_first = {"order": "best-first", "profile": None}
    return [
        one.model_copy(update=best_first) if isinstance(one, HeadTailPostprocessor) else one for one in postprocessors
    ]
