"""The verdict, the details that it counts, and the trimming that it compares with."""

import json

import pytest

import unlost
from tests.unlost.data.stock import assistant, user
from tests.unlost.reports.replay.chats import log, quarters, run, small_talk, talk


def calling(call_id, name="look", **arguments):
    call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def result_of(call_id, text):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def test_a_detail_that_only_unlost_keeps_is_a_win(tmp_path):
    chat = [user("My code is ZX-4471."), assistant("Noted."), *small_talk(14), user("My code?"), assistant("ZX-4471.")]
    result = run(log(tmp_path, a=chat), strategy=None)
    assert result.details_in_prompt == {"whole": 1, "trimmed": 0, "batched": 0, "unlost": 1}
    assert result.verdict.startswith("unlost beats trimming: it keeps more")
    assert "(1 against 0, of only 1)" in result.verdict
    assert " ".join(str(result).split()).startswith(result.verdict)


def test_a_detail_that_only_trimming_keeps_is_a_loss(tmp_path):
    found = [user("Look."), calling("c"), result_of("c", "Seat 14C is free."), assistant("Seen.")]
    result = run(log(tmp_path, a=[*found, user("Book it."), assistant("Booked 14C.")]), keep_tool_traffic=False)
    assert (result.details_in_prompt["trimmed"], result.details_in_prompt["unlost"]) == (1, 0)
    assert result.verdict.startswith("unlost both wins and loses against trimming: it keeps fewer")
    assert "lower" in result.verdict


def test_a_higher_bill_for_nothing_is_a_loss(tmp_path):
    result = run(log(tmp_path, a=talk(3)), strategy="snowball")
    assert result.verdict.startswith("unlost loses to trimming") and result.verdict.endswith("higher.")


def test_nothing_is_compared_when_no_turn_fits(tmp_path):
    result = run(log(tmp_path, a=talk(3)), system="rule " * 900, out=tmp_path)
    assert result.verdict.startswith("unlost would not help: no turn fits")
    assert result.compared == 0 and "Bill" not in str(result) and "Memory keeps" not in str(result)


def test_a_history_that_is_passed_through_costs_exactly_the_same(tmp_path):
    chat = [user("One."), user("Two."), assistant("Three."), assistant("Four."), *small_talk(40)]
    result = run(log(tmp_path, a=chat), 50_000, system="Be brief.", strategy=None)
    for figures in (result.tokens, *result.bill.values()):
        assert figures["unlost"] == figures["trimmed"]


CODE = "```python\ntotal = sum(prices) * rate\npass\n```"


@pytest.mark.parametrize(
    ("earlier", "reply", "used"),
    [
        ("My order is A-1042.", assistant("A-1042 has left."), 1),
        ('{"total": 1200}', assistant("That is $1,200."), 1),
        ("I travel with Ada Lovelace.", assistant("Ada will like it, says Lovelace."), 2),
        ('{"note": "call\\nAB123", "name": "Jos\\u00e9"}', assistant("José has AB123."), 2),
        ("我的订单号是88213。", assistant("订单88213已发货。"), 1),
        ("Меня зовут Ольга.", assistant("Спасибо, Ольга."), 1),
        (CODE, assistant(f"Here it is again:\n{CODE}"), 1),
        (CODE, calling("c", text="import os\ntotal = sum(prices) * rate\nprint()"), 1),
        ("Call get_user with user_id mia_3668.", calling("c", "get_user", user_id="mia_3668"), 1),
        ("My order is A-1042.", assistant("Order A-104 is new to me."), 0),
        ("1. Pack. Markets open early.", assistant("1. Pack. Markets are busy."), 0),
        ("See the Harbour, a fine harbour.", assistant("Go to the Harbour."), 0),
        ("Use gate B12.", assistant("Go to B12."), 0),  # The question says it too.
        ("I have fare Y99.", assistant("Y99 is flexible."), 0),  # So do the instructions.
    ],
)
def test_what_counts_as_a_detail(tmp_path, earlier, reply, used):
    chat = [user(earlier), assistant("ok"), user("And after B12?"), reply]
    result = run(log(tmp_path, a=chat), system="Fare Y99 is flexible.", strategy=None)
    assert result.details_used == result.details_in_prompt["trimmed"] == result.details_in_prompt["unlost"] == used


def test_the_dates_above_quotes_earn_unlost_nothing(tmp_path):
    told = [user("Hello."), assistant("The day is 2024-05-08. " + "It is a fine day for it. " * 20)]
    chat = [*told, *small_talk(14), user("Go on."), assistant("As of 2024-05-08.")]
    sent = []
    source = log(tmp_path, a=[{**message, "at": "2024-05-08T10:00:00Z"} for message in chat])
    result = run(source, recall=0, samples=99, model=lambda messages: sent.append(messages) or "ok")
    assert "[2024-05-08]" in json.dumps(sent[-1])
    assert (result.details_used, result.details_in_prompt["unlost"]) == (1, 0)


def test_trimming_fills_the_same_budget_with_a_valid_request(tmp_path):
    steps = []
    for number in range(12):
        steps += [calling(f"c{number}"), result_of(f"c{number}", "word " * 60)]
    chat = [{"role": "system", "content": "Be brief."}, *small_talk(2), user("Look."), *steps, assistant("Seen.")]
    sent = []
    result = run(log(tmp_path, a=chat), samples=99, model=lambda messages: sent.append(messages) or "ok")

    trimmed, counter = sent[0], unlost.TokenCounter(quarters)
    kept = len(trimmed) - 2
    assert trimmed == [chat[0], user("Look."), *steps[-kept:]] and trimmed[2]["role"] == "assistant"
    assert counter.prompt(trimmed) <= 700 < counter.prompt([*trimmed, *steps[:2]])
    assert result.compared == result.turns


def test_trimming_in_batches_is_reported_because_it_is_cheaper(tmp_path):
    result = run(log(tmp_path, a=talk(120)), 3000, strategy=None)
    assert result.bill["automatic"]["batched"] < result.bill["automatic"]["trimmed"] / 2
    assert any("half of the history" in note for note in result.notes)
