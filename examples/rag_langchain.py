"""The LangChain app of rag_chat.py: a usual chain, whose memory is given the retriever."""

from argparse import Namespace
from collections.abc import Callable

from langchain_core.prompts import ChatPromptTemplate
from langchain_qdrant import QdrantVectorStore
from langchain_text_splitters import RecursiveCharacterTextSplitter

import unlost
from langchain_unlost import ConsolidationCallback, with_callbacks, with_memory
from support.collection import Collection
from support.command import Answer
from support.langchain_models import MiniLMEmbeddings, chat_model

PROMPT = ChatPromptTemplate(
    [
        ("system", "Answer the user's latest question briefly, from the passages and the conversation."),
        ("placeholder", "{history}"),
        ("human", "{input}"),
    ]
)


def build(
    options: Namespace, texts: dict[str, str], collection: Collection, memory: unlost.Memory, budget: unlost.Budget
) -> Callable[[str], Answer]:
    """Indexes the texts, and returns a function that answers one question."""
    splitter = RecursiveCharacterTextSplitter(chunk_size=600, chunk_overlap=0)
    chunks = splitter.create_documents(list(texts.values()), [{"source": name} for name in texts])
    is_empty = collection.prepare([(chunk.metadata["source"], chunk.page_content) for chunk in chunks])
    store = QdrantVectorStore(collection.client, collection.name, MiniLMEmbeddings())
    if is_empty:
        store.add_documents(chunks)

    # These two lines add unlost. The callback restates the task in hand. Memory keeps the history, searches the
    # retriever, and places the passages.
    model = with_callbacks(chat_model(options), ConsolidationCallback(), budget=budget)
    chat = with_memory(PROMPT | model, memory, retriever=store.as_retriever(search_kwargs={"k": 10}))

    def ask(question: str) -> Answer:
        result = chat.invoke({"input": question}, {"configurable": {"thread_id": options.conversation}})
        reply = result["answer"]
        usage = reply.usage_metadata or {}
        sources = [passage.metadata["source"] for passage in result["sources"]]
        return Answer(reply.text, usage.get("input_tokens", "?"), usage.get("output_tokens", "?"), sources)

    return ask
