import pickle

from langchain_core.prompts import ChatPromptTemplate
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler

import unlost
from langchain_unlost import with_callbacks, with_memory
from tests.langchain_unlost.fakes import WAYS, RecordingModel, fill

PROMPT = ChatPromptTemplate([("placeholder", "{history}"), ("human", "{input}")])


def test_events_name_their_conversation_and_user_and_hold_no_text(opened):
    memory, collector = opened(max_tokens=400, summarizer=lambda _: "A quokka summary."), RunCollectorCallbackHandler()
    chat = memory.conversation("c", user="ada")
    chat.blocks["pet"] = "A quokka."
    fill(chat, 12)
    chat.add({"role": "user", "content": "I have a quokka."}, {"role": "assistant", "content": "A fine quokka."})
    model = with_callbacks(RecordingModel(), budget=unlost.Budget(900, reply=100))
    config = {"configurable": {"thread_id": "c", "user_id": "ada"}, "callbacks": [collector]}
    events = WAYS["events"](with_memory(PROMPT | model, memory), {"input": "And my quokka?"}, config)
    sent = {event["name"]: event["data"] for event in events if event["event"] == "on_custom_event"}
    context, request = sent["unlost.memory"], sent["unlost.request"]
    assert (context.conversation, context.user) == (request["conversation"], request["user"]) == ("c", "ada")
    assert isinstance(context, unlost.Context) and sum(part.tokens for part in context.parts) == context.tokens
    assert "summarized" in str(context) and "summarized" in context._repr_html_()
    traced = [run.outputs for run in collector.traced_runs[0].child_runs if run.name.startswith("unlost.")]
    assert traced[0] == context.to_dict() and b"quokka" not in pickle.dumps([sent, traced])
