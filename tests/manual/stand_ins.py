"""The model, retriever and index that the manual's examples take as given, and the replies that a page scripts."""

import re
import zlib

TEXTS = ["The refund window is 14 days.", "Parcels travel by sea.", "The shop opens at 9.", "Gifts can be exchanged."]
DIMENSIONS = 256
USUAL_REPLY = "Perhaps Spain."


def embed(text):
    """Counts the starts of words, so that a search in an example finds what a reader would expect."""
    vector = [0.01] * DIMENSIONS
    for word in re.findall(r"\w{4,}", text.lower()):
        vector[zlib.crc32(word[:4].encode()) % DIMENSIONS] += 1
    return vector


class Script:
    """What the model says next. A reply is a text, or {"call": a tool's name, "arguments": {...}}."""

    def __init__(self):
        self.replies = []
        self.summaries = []

    def next_reply(self, prompt):
        is_for_summarizer = "Summarize the conversation above" in prompt
        waiting = self.summaries if is_for_summarizer else self.replies
        return waiting.pop(0) if waiting else USUAL_REPLY


def langchain_names(script):
    from langchain_core.embeddings import Embeddings
    from langchain_core.messages import AIMessage
    from langchain_core.vectorstores import InMemoryVectorStore

    from tests.langchain_unlost.fakes import RecordingModel

    profile = {"max_input_tokens": 16000}

    class ModelWithProfile(RecordingModel):
        if "profile" not in RecordingModel.model_fields:
            profile = property(lambda self: profile)

    class WordEmbeddings(Embeddings):
        def embed_documents(self, texts):
            return [embed(text) for text in texts]

        def embed_query(self, text):
            return embed(text)

    def answer(messages):
        reply = script.next_reply(str(messages[-1].content))
        if isinstance(reply, str):
            return reply
        call = {"name": reply["call"], "args": reply["arguments"], "id": f"call_{len(model.sent)}"}
        return AIMessage("", tool_calls=[call])

    model = ModelWithProfile(profile=profile, script=answer)
    embeddings = WordEmbeddings()
    sources = [{"source": f"{number}.md"} for number in range(len(TEXTS))]
    store = InMemoryVectorStore.from_texts(TEXTS, embeddings, sources)
    return {"model": model, "retriever": store.as_retriever(), "embeddings": embeddings}


def llama_index_names(script):
    from llama_index.core import MockEmbedding, Settings, VectorStoreIndex
    from llama_index.core.schema import TextNode

    from tests.llama_index_unlost.fakes import ScriptedLLM, calls

    class WordEmbedding(MockEmbedding):
        def _get_text_embedding(self, text):
            return embed(text)

        async def _aget_text_embedding(self, text):
            return embed(text)

        def _get_query_embedding(self, query):
            return embed(query)

        async def _aget_query_embedding(self, query):
            return embed(query)

    def answer(messages):
        reply = script.next_reply(str(messages[-1]["content"]))
        return reply if isinstance(reply, str) else calls(reply["call"], **reply["arguments"])

    class EchoingLLM(ScriptedLLM):
        def complete(self, prompt, formatted=False, **kwargs):
            """An engine asks for a standalone question in this way, and gets the follow-up back as it is."""
            response = super().complete(prompt)
            follow_up = re.search(r"Follow Up Input: (.*)", prompt)
            if follow_up:
                response.text = follow_up[1]
            return response

    Settings.llm = EchoingLLM(default=answer)
    Settings.embed_model = WordEmbedding(embed_dim=DIMENSIONS)
    nodes = [TextNode(text=text, id_=str(number)) for number, text in enumerate(TEXTS)]  # Ids break ties.
    index = VectorStoreIndex(nodes)
    return {"llm": Settings.llm, "index": index, "embed_model": Settings.embed_model}
