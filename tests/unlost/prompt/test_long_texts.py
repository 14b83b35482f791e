"""A paste or a tool result that is too large keeps the parts that its turn's question asks about."""

import json
import random
import re

import pytest

import unlost
from tests.unlost.memory.chats import WORDS, assistant, call, prose, result, user
from tests.unlost.reports.context_map.chats import replayed
from tests.unlost.reports.context_map.test_rebuilding import live_past
from unlost.search import relevant_cut

MARKER = re.compile(r"\n?\[… (\d+) characters left out[^\]]*\]\n?")
BUDGET = unlost.Budget(1100, reply=100)
COUNTER = BUDGET.counter


def among(lines, wanted, separator="\n"):
    return separator.join([*lines[:170], wanted, *lines[170:]])


def kinds():
    """By name, a text, a question and what must stay."""
    rows = range(400)
    sentence = "The deposit for the boathouse key is 735 euros."
    sentences = [f"{prose(9, n).capitalize()}." for n in rows]
    yield "prose", among(sentences, sentence, " "), "How much is the deposit for the boathouse key?", [sentence]
    yield "imperative", among(sentences, sentence, " "), "Find the boathouse deposit.", [sentence]
    asked = "How do I renew a mooring?"
    yield "questions and answers", among(sentences, f"{asked}\n\nAsk for form 735."), asked, ["Ask for form 735."]
    line = "10:42:07 level=error worker=3 certificate expired for billing.example"
    log = [f"10:{n // 60:02}:{n % 60:02} level=info worker={n % 7} served {WORDS[n % 14]}" for n in rows]
    yield "log", among(log, line), "Which certificate expired?", [line]
    record = '{"order":"ZX-9","city":"Tromso","total":735}'
    records = [json.dumps({"order": f"A-{n}", "city": WORDS[n % 14], "total": n}, separators=(",", ":")) for n in rows]
    yield "json", f"[{among(records, record, ',')}]", "What was the total in Tromso?", [record]
    header, row = "| Item | Price |\n| --- | --- |\n", "| sextant | 735 |"
    table = header + among([f"| {WORDS[n % 14]} {n} | {n} |" for n in rows], row)
    filler = "\n\n".join(sentences[:80])
    yield "table", f"{filler}\n\n{table}\n\n{filler}", "What does the sextant cost?", [header, row]
    function = "def refund_deposit(lease):\n    kept = lease.damage\n    return 735 - kept\n"
    code = among([f"def step_{n}(value):\n    return value + {n}\n" for n in rows], function)
    yield "code", f"{filler}\n\n```python\n{code}```\n\n{filler}", "Explain refund_deposit.", ["```python\n", function]
    clause = "船库钥匙的押金是七百三十五元。"
    yield (
        "chinese",
        among([f"第{n}条规定租户应当保持房间整洁。" for n in rows], clause, ""),
        "船库的押金是多少？",
        [clause],
    )


KINDS = {name: rest for name, *rest in kinds()}
FORMS = {
    "question first": lambda text, question: [user(f"{question}\n{text}")],
    "question last": lambda text, question: [user(f"Here it is.\n\n{text}\n\n{question}\nThanks!")],
    "a list of requests": lambda text, question: [user(f"{text}\n\nPlease:\n- {question}\n- Be brief.")],
    "tool result": lambda text, question: [user(question), call("a"), result("a", text)],
}


def with_memory(messages):
    with unlost.Memory(budget=BUDGET) as memory:
        chat = memory.conversation("c")
        chat.add(*messages)
        return chat.context().messages


def without_memory(messages):
    return unlost.consolidate(messages, budget=BUDGET)


def assert_is_cut_of(text, shown):
    """What stays is verbatim and in order, and each marker counts its gap."""
    position = 0
    for index, piece in enumerate(MARKER.split(shown)):
        if index % 2:
            position += int(piece)
        else:
            assert text.startswith(piece, position)
            position += len(piece)
    assert position == len(text)


@pytest.mark.parametrize("fitted", [with_memory, without_memory])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", KINDS)
def test_the_part_asked_about_stays(kind, form, fitted):
    text, question, wanted = KINDS[kind]
    sent = fitted(FORMS[form](text, question))
    assert COUNTER.prompt(sent) <= BUDGET.max_tokens < COUNTER.text(text) / 3
    assert question in sent[0]["content"]
    assert [part for part in wanted if part not in sent[-1]["content"]] == []


@pytest.mark.parametrize("window", range(1100, 2000, 100))
def test_a_record_of_dense_text_stays_in_a_small_window(window):
    text, question, _ = KINDS["json"]
    budget = unlost.Budget(window, reply=100, tokenizer=list)  # Each character is a token.
    sent = unlost.consolidate(FORMS["tool result"](text, question), budget=budget)
    assert budget.counter.prompt(sent) <= budget.max_tokens
    assert '"city":"Tromso","total":735' in sent[-1]["content"]


@pytest.mark.parametrize("kind", ["prose", "imperative", "json", "chinese"])
@pytest.mark.parametrize("form", ["{question} {text}", "{text} {question}"])
def test_a_question_may_share_its_line_with_the_paste(kind, form):
    text, question, [wanted] = KINDS[kind]
    assert wanted in without_memory([user(form.format(text=text, question=question))])[-1]["content"]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", ["prose", "log", "json", "chinese"])
def test_a_question_that_matches_nothing_leaves_the_head_and_the_tail(kind, form):
    messages = FORMS[form](KINDS[kind][0], "Is a zebra mentioned?")
    shown = without_memory(messages)[-1]["content"]
    head, _, tail = MARKER.split(shown)
    assert len(tail) > len(head) > len(shown) / 4


def test_pastes_in_messages_of_their_own_are_cut_by_the_question_after_them():
    text, question, [wanted] = KINDS["prose"]
    sent = unlost.consolidate(
        [user(text), user(KINDS["log"][0]), user(question)], budget=unlost.Budget(2100, reply=100)
    )
    assert COUNTER.prompt(sent) <= 2000
    assert len(sent) == 3 and wanted in sent[0]["content"]


def test_a_result_is_cut_alike_in_later_turns_and_past_prompts_replay():
    text, question, [wanted] = KINDS["log"]
    with unlost.Memory(max_tokens=2000) as memory:
        chat = memory.conversation("c")
        chat.add(user(question), call("a"), result("a", text))
        prompts = [chat.context().messages]
        chat.add(assistant("That of billing."), user("Who served the walnut?"))
        prompts.append(chat.context().messages)
        chat.add(assistant("Several."), user(f"{text}\n{question}"))
        prompts.append(chat.context().messages)
        chat.add(assistant("That of billing, still."))
        assert prompts[1][:3] == prompts[0]
        assert wanted in prompts[0][-1]["content"] and wanted in prompts[2][-1]["content"]
        assert [again.messages for again in replayed(live_past(memory, "c"))] == prompts


def test_prompts_that_kept_parts_come_back_from_an_export(tmp_path):
    with unlost.Memory(budget=BUDGET) as memory, unlost.Memory(budget=BUDGET) as copy:
        chat = memory.conversation("c")
        chat.add(*FORMS["tool result"](*KINDS["log"][:2]))
        sent = chat.context().messages
        chat.add(assistant("That of billing."))
        memory.export(tmp_path / "all.jsonl")
        copy.import_(tmp_path / "all.jsonl")
        assert [again.messages for again in replayed(live_past(copy, "c"))] == [sent]


def test_a_text_that_is_sent_again_is_not_ranked_again(monkeypatch):
    read, units = [], relevant_cut.small_units
    monkeypatch.setattr(relevant_cut, "small_units", lambda text, size: read.append(text) or units(text, size))
    messages = FORMS["tool result"](KINDS["log"][0], "Has any certificate run out?")
    for _ in range(3):
        without_memory(messages)
        messages = [*messages, assistant("One has."), user("And then?")]
    assert len(read) == 1


def random_block(chance):
    lines = [f"{prose(chance.randint(1, 30), chance.random())} item{chance.randrange(99)}" for _ in range(30)]
    del lines[chance.randint(1, 30) :]
    return chance.choice(
        [
            " ".join(f"{line.capitalize()}." for line in lines),
            "\n".join(["```text", *lines, "```"]),
            "\n".join(["| a | b |", "| - | - |", *(f"| {line} | 1 |" for line in lines)]),
            json.dumps(lines, separators=(",", ":")),
            f"## {lines[0]}",
            "港口的灯亮着。" * len(lines),
        ]
    )


@pytest.mark.parametrize("seed", range(25))
def test_any_cut_fits_is_verbatim_marks_its_gaps_and_closes_its_fences(seed):
    chance = random.Random(seed)
    text = "\n\n".join(random_block(chance) for _ in range(40))
    question = f"Where are {chance.choice(['7', '23', '88'])} and {chance.randrange(99)}?"
    messages = chance.choice(list(FORMS.values()))(text, question)
    budget = unlost.Budget(chance.randint(500, 2500), reply=100)
    sent = unlost.consolidate(messages, budget=budget)
    shown = sent[-1]["content"]
    assert COUNTER.prompt(sent) <= budget.max_tokens
    assert question in sent[0]["content"]
    assert re.fullmatch(r"(```(text)?\n```\n)*", "".join(re.findall(r"^```.*\n", f"{shown}\n", re.MULTILINE)))
    if len(MARKER.findall(shown)) > 1:  # A plain cut adds fences of its own.
        assert_is_cut_of(messages[-1]["content"], shown)
