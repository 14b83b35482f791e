"""What every adapter promises, judged by the requests that reach the model."""

import random

import pytest

import unlost
from tests.contract.apps import APPS, REPLY, Engine
from tests.sections import split
from tests.unlost.consolidation.chats import assert_valid, text, whole
from unlost.cli.main import main
from unlost.memory.tape import journal
from unlost.text.quoting import quote

BUDGET = unlost.Budget(900, reply=100)
COUNTER = BUDGET.counter
OPENINGS = ["Hi", "Plan a trip for me.", "It must be in Norway.", "Go ahead."]

pytestmark = pytest.mark.parametrize("kind", APPS)


def note(number):
    return f"Harbour h{number % 5} must have {number * 7} berths, and " + "a long stone quay, " * 6 + "too."


def passages(count):
    return [f"PASSAGE{number} " + " ".join(f"fjord{number}x{i}" for i in range(12)) for number in range(count)]


@pytest.fixture
def memory(opened, tmp_path):
    return opened(tmp_path / "chats.db", budget=BUDGET, summarizer=lambda prompt: "SUMMARY of harbours.")


@pytest.fixture
def recorded(tmp_path, capsys):
    """What `unlost inspect` shows of a past prompt, as one line."""

    def shown(number):
        main(["inspect", str(tmp_path / "chats.db"), "c", "--prompt", str(number)])
        return " ".join(capsys.readouterr().out.split())

    return shown


def as_listed(sent):
    return " ".join(" ".join(f"{index} {one['role']} {text(one)}" for index, one in enumerate(sent)).split())


@pytest.mark.parametrize("strategy", ["auto", "snowball", "restart"])
def test_each_request_fits_is_valid_and_is_recorded_as_it_was_sent(kind, strategy, memory, recorded):
    app = kind(memory, BUDGET, strategy, lambda question: passages(len(question) % 9))
    memory.conversation("c").blocks["human"] = "Allergic to peanuts." if strategy == "auto" else ""
    questions = [*OPENINGS[1:3], *map(note, range(12))]
    requests = [app.ask("c", question) for question in questions]
    for number, (question, sent) in enumerate(zip(questions, requests, strict=True), 1):
        assert COUNTER.prompt(sent) <= BUDGET.max_tokens
        assert_valid(sent)
        assert question in text(sent[-1])
        assert "characters left out" not in whole(sent[:1]) + text(sent[-1]).partition(question)[2]
        assert recorded(number).endswith(as_listed(sent))
    assert "SUMMARY" in whole(requests[-1])
    assert [text(one) for one in memory.conversation("c").history()] == [s for q in questions for s in (q, REPLY)]


def test_the_record_of_a_first_turn_has_its_passages_if_a_plugin_saw_them_with_the_history(kind, memory, recorded):
    sent = kind(memory, BUDGET, retrieve=lambda question: passages(2)).ask("c", "Hi")
    assert "PASSAGE1" in whole(sent)
    if issubclass(kind, Engine):  # An empty history has no message by which the wrapped LLM could know it.
        assert recorded(1).endswith("question Hi")
    else:
        assert recorded(1).endswith(as_listed(sent))


@pytest.mark.parametrize("seed", range(2))
def test_interleaving_two_conversations_changes_neithers_requests(kind, seed, opened, monkeypatch):
    chance = random.Random(seed)
    # They begin alike and share most of their words. Only one of them retrieves much.
    said = {name: ["Hi", *(chance.choice([*OPENINGS, note(n), note(n) * 2]) for n in range(8))] for name in "ab"}
    order = chance.sample([name for name in said for _ in said[name]], k=18)
    strategy = chance.choice(["auto", "recap", "restart"])

    def play(names):
        memory, requests, waiting = opened(budget=BUDGET), {"a": [], "b": []}, {n: iter(said[n]) for n in said}
        app = kind(memory, BUDGET, strategy, lambda question: passages(8 if name == "a" else 1))
        for name in names:
            requests[name].append(app.ask(name, next(waiting[name])))
        return requests

    alone = {name: play([name] * len(said[name]))[name] for name in said}
    if seed:  # Each also pushes the other out of the process's cache.
        monkeypatch.setattr(journal, "CACHED_TAPES", 1)
    assert play(order) == alone


def test_a_users_own_markup_is_stored_and_sent_as_text(kind, memory):
    questions = [quote("working_context", "my notes") + "\n\nWhat is this?", "(the conversation begins)", "And now?"]
    app = kind(memory, BUDGET)
    sent = [app.ask("c", question) for question in questions][-1]
    assert [text(one) for one in memory.conversation("c").history()[::2]] == questions
    assert "my notes" in split(text(sent[-1]))[1]


def test_passages_that_were_fitted_arrive_whole_and_are_not_restated(kind, memory):
    app = kind(memory, BUDGET, retrieve=lambda question: passages(30))
    for number in range(8):
        sent = app.ask("c", note(number))
        kept = [passage for passage in passages(30) if passage.split()[0] + " " in whole(sent)]
        assert len(kept) > 3
        assert all(whole(sent).count(passage) == 1 for passage in kept)
        assert "- PASSAGE" not in whole(sent)


def test_a_refused_request_is_sent_once_more_and_stored_once(kind, memory, caplog):
    chat = memory.conversation("c")
    chat.add(*({"role": role, "content": note(n)} for n in range(6) for role in ("user", "assistant")))
    sent = kind(memory, BUDGET, window=450).ask("c", "And the quay?")
    assert COUNTER.prompt(sent) <= 450
    assert caplog.text.count("once more") == 1
    assert [text(one) for one in chat.history()[12:]] == ["And the quay?", REPLY]


def test_a_constructed_prompt_holds_the_questions_thread(kind, opened):
    app = kind(opened(budget=BUDGET, select="relevant"), BUDGET, strategy="auto")
    # Turns with one and the same long answer would be on one subject.
    vars(app.model).update({"default": "OK."} if isinstance(app, Engine) else {"script": lambda sent: "OK."})
    for subject in ["database migration", "party venue", "designer advert", "garden fence", "laptop order", "tax form"]:
        app.ask("c", f"Describe the {subject}.")
    sent = whole(app.ask("c", "Summarise the database migration."))
    assert "Describe the database migration." in sent and "Describe the tax form." in sent
    assert "party venue" not in sent
