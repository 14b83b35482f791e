"""What a template says stays where the template put it."""

from langchain_core.prompts import ChatPromptTemplate

from langchain_unlost import with_memory
from tests.langchain_unlost.fakes import REPLY, RecordingModel, every_way, text, thread


@every_way
def test_a_wrapped_model_takes_a_templates_value(run, memory):
    model = RecordingModel()
    chain = ChatPromptTemplate([("system", "Be brief."), ("human", "{input}")]) | with_memory(model, memory)
    for question in ("Where is Oslo?", "And Bergen?"):
        run(chain, {"input": question}, thread())
    assert list(map(text, model.sent[-1])) == ["Be brief.", "Where is Oslo?", REPLY, "And Bergen?"]


def test_a_question_in_a_system_message_stays_after_the_history(memory):
    model = RecordingModel()
    template = ChatPromptTemplate([("system", "Be brief."), ("placeholder", "{history}"), ("system", "Say: {input}")])
    for question in ("One?", "Two?", "Three?"):
        with_memory(template | model, memory).invoke({"input": question}, thread())
    assert list(map(text, model.sent[-1])) == ["Be brief.", "One?", REPLY, "Two?", REPLY, "Say: Three?"]
