"""The LlamaIndex app of rag_chat.py: a chat engine whose memory is given the retriever."""

from argparse import Namespace
from collections.abc import Callable

from llama_index.core import Document, Settings, VectorStoreIndex
from llama_index.core.callbacks import CallbackManager, TokenCountingHandler
from llama_index.core.node_parser import TokenTextSplitter
from llama_index.vector_stores.qdrant import QdrantVectorStore

import unlost
from llama_index_unlost import ConsolidationCallback, TieredMemory, as_chat_engine, with_callbacks
from support.collection import Collection
from support.command import Answer
from support.llama_index_models import MiniLMEmbedding, chat_model


def build(
    options: Namespace, texts: dict[str, str], collection: Collection, memory: unlost.Memory, budget: unlost.Budget
) -> Callable[[str], Answer]:
    """Indexes the texts, and returns a function that answers one question."""
    usage = TokenCountingHandler()
    Settings.callback_manager = CallbackManager([usage])

    splitter = TokenTextSplitter(chunk_size=150, chunk_overlap=0, separator="\n", backup_separators=[". ", " "])
    nodes = splitter.get_nodes_from_documents([Document(id_=name, text=text) for name, text in texts.items()])
    is_empty = collection.prepare([(node.ref_doc_id, node.get_content()) for node in nodes])
    store = QdrantVectorStore(collection.name, client=collection.client)
    index = VectorStoreIndex.from_vector_store(store, embed_model=MiniLMEmbedding())
    if is_empty:
        index.insert_nodes(nodes)

    # This call adds unlost. The callback restates the task in hand. Memory keeps the history, searches the retriever,
    # and places the passages.
    engine = as_chat_engine(
        index.as_retriever(similarity_top_k=10),
        TieredMemory(memory.conversation(options.conversation)),
        llm=with_callbacks(chat_model(options), ConsolidationCallback(), budget=budget),
        system_prompt="Answer the user's latest question briefly, from the passages and the conversation.",
    )

    def ask(question: str) -> Answer:
        usage.reset_counts()
        reply = engine.chat(question)
        sources = [found.node.ref_doc_id for found in reply.source_nodes]
        return Answer(reply.response, usage.prompt_llm_token_count, usage.completion_llm_token_count, sources)

    return ask
