"""Both frameworks keep what is asked of a long text, and the findings of a scan."""

import pytest

import unlost
from tests.contract.apps import APPS
from tests.contract.scanning import AGENTS, REQUEST, Reader, Summarizer, findings_in, in_langchain, survey
from tests.replays import replayed

ANSWER = "The deposit for the boathouse key is 735 euros."
QUESTION = "How much is the deposit for the boathouse key?"
CLAUSES = [f"Clause {number}. The tenant shall report any damage." for number in range(400)]
LEASE = "\n".join([*CLAUSES[:170], ANSWER, *CLAUSES[170:]])
BUDGET = unlost.Budget(1100, reply=100)


@pytest.mark.parametrize("app", APPS)
def test_a_paste_keeps_the_part_asked_about(app, opened):
    sent = app(opened(budget=BUDGET), BUDGET).ask("c", f"{LEASE}\n{QUESTION}")
    assert BUDGET.counter.prompt(sent) <= BUDGET.max_tokens
    assert ANSWER in sent[-1]["content"] and QUESTION in sent[-1]["content"]


@pytest.mark.parametrize("remembers", [True, False])
@pytest.mark.parametrize(
    "turns",
    [
        [("human", "Lease:\n{lease}\n\nQuestion: {input}\nAnswer:")],
        [("system", "Answer from this lease:\n{lease}"), ("human", "{input}")],
    ],
    ids=["beside the question", "in the system message"],
)
def test_a_text_in_a_langchain_template_keeps_the_part_asked_about(turns, remembers, opened):
    pytest.importorskip("langchain_core")
    from langchain_core.prompts import ChatPromptTemplate

    from langchain_unlost import with_callbacks, with_memory
    from tests.langchain_unlost.fakes import RecordingModel

    model = RecordingModel(window=BUDGET.max_tokens)
    template = ChatPromptTemplate([*turns[:-1], ("placeholder", "{history}"), turns[-1]]).partial(lease=LEASE)
    if remembers:
        chain = with_memory(template | model, opened(budget=BUDGET))
    else:
        chain = template | with_callbacks(model, budget=BUDGET)
    chain.invoke({"input": QUESTION}, {"configurable": {"thread_id": "c"}})
    assert ANSWER in model.shown and QUESTION in model.shown


def test_a_text_in_a_llama_index_template_keeps_the_part_asked_about():
    pytest.importorskip("llama_index.core")
    from llama_index.core import PromptTemplate

    from llama_index_unlost import with_callbacks
    from tests.llama_index_unlost.fakes import ScriptedLLM

    model = ScriptedLLM(limit=BUDGET.max_tokens)
    llm = with_callbacks(model, budget=BUDGET)
    llm.predict(PromptTemplate("{lease}\n---\nQuery: {q}\nAnswer: "), lease=LEASE, q=QUESTION)
    assert ANSWER in model.last and QUESTION in model.last


@pytest.mark.parametrize("agent", AGENTS)
def test_the_findings_of_the_first_pages_reach_the_answer_of_a_scan(agent, opened):
    memory = opened(max_tokens=2800, summarizer=Summarizer())
    chat = memory.conversation("c")
    findings = survey(chat, 52, {1, 2, 3, 4, 5, 30, 52})
    assert findings_in(agent(memory, chat, Reader(52))) == findings
    assert chat.summaries()[0].children


@pytest.mark.parametrize(
    ("settings", "at_once"),
    [
        ({"max_tokens": 2800}, 4),
        ({"max_tokens": 2800, "summarizer_tokens": 700}, 1),
        ({"max_tokens": 12_000, "summarizer_tokens": 700, "result_tokens": 400}, 8),
    ],
    ids=["several pages a step", "a page too large for the summarizer", "more calls than an eviction may make"],
)
def test_every_page_of_a_scan_is_summarized_with_its_request(settings, at_once, opened):
    summarizer, pages = Summarizer(), 48 if at_once == 8 else 12
    memory = opened(summarizer=summarizer, **settings)
    chat = memory.conversation("c")
    findings = survey(chat, pages, {1, 2, 3, 4, 5})
    assert findings_in(in_langchain(memory, chat, Reader(pages, at_once=at_once))) == findings
    assert all(REQUEST in prompt for prompt in summarizer.prompts)
    assert max(map(unlost.TokenCounter().text, summarizer.prompts)) <= settings.get("summarizer_tokens", 2800)


def test_pages_that_left_while_the_summarizer_was_down_are_caught_up_with_their_request(opened):
    working, asked = Summarizer(), []

    def summarizer(prompt):
        asked.append(prompt)
        if len(asked) in (2, 3):
            raise ConnectionError
        return working(prompt)

    memory = opened(max_tokens=2800, summarizer=summarizer)
    chat = memory.conversation("c")
    findings = survey(chat, 12, {1, 2, 3, 4, 5})
    assert findings_in(in_langchain(memory, chat, Reader(12))) == findings


def test_a_paste_that_waits_to_be_stored_with_its_question_keeps_the_part_asked_about(opened):
    pytest.importorskip("langchain_core")
    from langchain_unlost import with_memory
    from tests.langchain_unlost.fakes import RecordingModel, text, thread

    model, memory = RecordingModel(window=BUDGET.max_tokens), opened(budget=BUDGET)
    with_memory(model, memory).invoke([("user", LEASE), ("user", QUESTION)], thread("c"))
    assert ANSWER in model.shown and QUESTION in model.shown
    assert memory.conversation("c").history()[0]["content"] == LEASE
    assert replayed(memory, "c") == [list(map(text, model.sent[-1]))]
