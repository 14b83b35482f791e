"""The LangChain app of rag_chat.py: a usual retrieval chain, with one line for each plugin."""

from argparse import Namespace
from collections.abc import Callable

from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnablePassthrough
from langchain_qdrant import QdrantVectorStore
from langchain_text_splitters import RecursiveCharacterTextSplitter

import unlost
from langchain_unlost import ConsolidationCallback, HeadTailReranker, history_aware, with_callbacks, with_memory
from support.collection import Collection
from support.command import Answer
from support.langchain_models import MiniLMEmbeddings, chat_model

# The passages change with every question, so they go last, and a provider's cache keeps what precedes them.
PROMPT = ChatPromptTemplate(
    [
        ("system", "Answer the user's latest question briefly, from the passages and the conversation."),
        ("placeholder", "{history}"),
        ("human", "Passages:\n\n{context}\n\nQuestion: {input}"),
    ]
)


def build(
    options: Namespace, texts: dict[str, str], collection: Collection, memory: unlost.Memory, budget: unlost.Budget
) -> Callable[[str], Answer]:
    splitter = RecursiveCharacterTextSplitter(chunk_size=600, chunk_overlap=0)
    chunks = splitter.create_documents(list(texts.values()), [{"source": name} for name in texts])
    is_empty = collection.prepare([(chunk.metadata["source"], chunk.page_content) for chunk in chunks])
    store = QdrantVectorStore(collection.client, collection.name, MiniLMEmbeddings())
    if is_empty:
        store.add_documents(chunks)

    following = history_aware(store.as_retriever(search_kwargs={"k": 10}))  # 1. Retrieval
    retriever = following | HeadTailReranker(budget=budget)  # 2. Placement
    model = with_callbacks(chat_model(options), ConsolidationCallback(), budget=budget)  # 3. Consolidation
    chain = (
        RunnablePassthrough.assign(passages=retriever)
        .assign(context=lambda inputs: "\n\n".join(passage.page_content for passage in inputs["passages"]))
        .assign(answer=PROMPT | model)
    )
    chat = with_memory(chain, memory)  # 4. Memory

    def ask(question: str) -> Answer:
        result = chat.invoke({"input": question}, {"configurable": {"thread_id": options.conversation}})
        reply, usage = result["answer"], result["answer"].usage_metadata or {}
        sources = [passage.metadata["source"] for passage in result["passages"]]
        return Answer(reply.text, usage.get("input_tokens", "?"), usage.get("output_tokens", "?"), sources)

    return ask
