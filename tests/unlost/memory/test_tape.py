"""Anchors, branches and forks, on every database."""

import pytest

import unlost
from tests.unlost.memory.chats import assistant, call, result, section, shown, small_talk, talk, user
from unlost.memory import adapter_calls
from unlost.memory.turn.settings import TurnSettings
from unlost.messages.message import parse_all
from unlost.request.formats import DICTS


@pytest.fixture
def memory(opened, database):
    return opened(database, max_tokens=800)


@pytest.fixture
def chat(memory):
    return memory.conversation("c")


def sync(chat, keys, *messages, **options):
    adapter_calls.sync(chat, parse_all(messages), list(keys), **options)


def test_a_handoff_starts_from_the_current_message_with_its_state(chat):
    talk(chat, 25)
    chat.add(user("Now about my bill."))
    chat.handoff("billing", state="Customer 42")
    [message] = chat.context().messages
    assert "billing" in message["content"]
    assert message["content"].endswith("Customer 42\n</handoff_state>\n\nNow about my bill.")
    assert chat.search("q3")[0].text.startswith("q3 ")
    assert len(chat.history()) == 51


def test_a_handoff_between_turns_starts_with_the_next_and_recall_reaches_past_it(chat):
    chat.add(user("The locker code is 7731."), assistant("Noted."))
    chat.handoff("billing")
    assert "7731" not in shown(chat.context("How much do I owe?"))
    assert "7731" in section(chat.context("What is my locker code?"), "recalled_messages")


def test_a_handoff_in_a_tool_loop_keeps_the_loop(chat):
    chat.add(*small_talk(2), user("Bill?"), call("a"))
    chat.handoff("billing")
    chat.add(result("a", "done"))
    assert chat.context().messages[1:] == [call("a"), result("a", "done")]


def test_a_reset_empties_the_prompt_and_deletes_nothing(chat):
    chat.add({"role": "system", "content": "Be brief."}, user("My locker code is 7731."), assistant("Noted."))
    chat.reset()
    chat.handoff("later")
    assert "7731" not in shown(chat.context("What is my locker code?"))
    assert chat.context().messages[0] == {"role": "system", "content": "Be brief."}
    assert chat.recent() == []
    assert len(chat.history()) == 3
    assert chat.search("locker")


def test_an_edit_is_a_branch_that_leaves_summary_and_search_behind(chat):
    talk(chat, 3)
    chat.add(user("I live in Bergen."), assistant("Nice."))
    talk(chat, 30, first=3)
    edited = [*small_talk(3), user("I live in Tromsø.")]
    chat.sync(edited)
    assert chat.history() == chat.context().messages == edited
    assert not chat.search("Bergen")
    assert user("I live in Bergen.") in chat.history(branches=True)


def test_a_prompt_handed_back_as_history_adds_nothing(chat):
    talk(chat, 30)
    chat.blocks["human"] = "Ada"
    chat.sync([*chat.context().messages, user("More?")])
    assert chat.history(branches=True) == [*small_talk(30), user("More?")]


def test_runs_with_no_checkpointer_continue_and_may_repeat_themselves(chat):
    for first, second in ("ab", "cd"):
        sync(chat, first, user("Again"))
        sync(chat, first + second, user("Again"), assistant("Yes"), branch=False)
    assert chat.history(branches=True) == [user("Again"), assistant("Yes")] * 2


def test_a_retry_stores_its_question_once(chat):
    sync(chat, "abc", user("Book it."), call("x"), result("x", "error"))
    sync(chat, "d", user("Book it."))
    sync(chat, "de", user("Book it."), assistant("Booked."), branch=False)
    assert chat.history() == [user("Book it."), assistant("Booked.")]


def test_time_travel_goes_back_and_forth_by_id(chat):
    first = small_talk(2)
    sync(chat, "abcd", *first)
    sync(chat, "abe", *first[:2], user("Other"))
    assert chat.history() == [*first[:2], user("Other")]
    sync(chat, "cdf", *first[2:], user("Back"))
    assert chat.history() == [*first, user("Back")]
    assert len(chat.history(branches=True)) == 6


def test_runs_that_overlap_each_see_their_own_question_and_lose_nothing(chat):
    sync(chat, "a", user("First?"))
    sync(chat, "b", user("Second?"))
    assert adapter_calls.begin_turn(chat, TurnSettings(run=["a"])).hand_out(DICTS).messages == [user("First?")]
    sync(chat, "ac", user("First?"), assistant("One."), branch=False)
    sync(chat, "bd", user("Second?"), assistant("Two."), branch=False)
    assert [m["content"] for m in chat.history()] == ["First?", "Second?", "One.", "Two."]


def test_a_fork_shares_the_past_and_merges_back_whole(memory, chat):
    chat.blocks["plan"] = "old"
    talk(chat, 20)
    fork = chat.fork()
    fork.add(user("Try the ferry."), assistant("It sails at noon."))
    fork.blocks["plan"] += " and new"
    chat.add(user("Meanwhile"), assistant("Yes"))
    assert fork.search("q1")[0].text.startswith("q1 ")
    assert (chat.blocks["plan"], chat.search("ferry"), fork.search("meanwhile")) == ("old", [], [])
    fork.merge()
    assert [m["content"] for m in chat.history()[40:]] == ["Meanwhile", "Yes", "Try the ferry.", "It sails at noon."]
    assert chat.blocks["plan"] == "old and new"
    for again in (fork.merge, lambda: memory.conversation(fork.id).add(user("late"))):
        with pytest.raises(unlost.ConfigurationError, match="was merged"):
            again()
    assert len(chat.history()) == 44


@pytest.mark.parametrize("at", [0, 2, -2, 60])
def test_a_fork_starts_from_any_point_and_can_be_discarded(chat, at):
    talk(chat, 30)
    fork = chat.fork(at).fork()
    fork.add(user("What if?"))
    assert fork.history() == [*small_talk(30)[:at], user("What if?")]
    assert f"q{at % 61 // 2 + 1} " not in shown(fork.context()) or at < 0
    fork.discard()
    assert chat.history(branches=True) == small_talk(30)


def test_a_merged_handoff_still_starts_at_its_message(chat):
    chat.add(*small_talk(2))
    fork = chat.fork()
    chat.add(*small_talk(2, first=2))
    fork.add(*small_talk(1, first=9), user("Bill?"))
    fork.handoff("billing")
    fork.merge()
    assert shown(chat.context()).endswith("</handoff_state>\n\nBill?")


def test_wrong_forks_are_refused(memory, chat):
    chat.add(*small_talk(1))
    for wrong, says in (
        (chat.merge, "not a fork"),
        (lambda: chat.fork(3), "of the 2"),
        (lambda: chat.fork(id="c"), "already"),
    ):
        with pytest.raises(unlost.ConfigurationError, match=says):
            wrong()
    assert memory.conversations() == ["c"]


def test_a_conversation_belongs_to_one_user(memory):
    memory.conversation("c", user="ada")
    assert memory.conversation("c").user == "ada"
    assert memory.conversations("ada") == ["c"]
    with pytest.raises(unlost.ConfigurationError, match="another user"):
        memory.conversation("c", user="eve")


def test_a_late_reply_does_not_bring_back_a_forgotten_first_question(opened, database, chat, tmp_path):
    chat.context("About the quokka?")
    chat.add(user("About the quokka?"))
    other = opened(database)
    other.forget(conversation="c")
    chat.add(assistant("Late."))
    other.export(tmp_path / "all.jsonl")
    assert "quokka" not in (tmp_path / "all.jsonl").read_text()


def test_instructions_outlast_a_branch(chat):
    old, new = ({"role": "system", "content": text} for text in ("Old.", "New."))
    chat.sync([old, *small_talk(2)])
    chat.sync([new, *small_talk(3)])
    chat.sync([new, *small_talk(1), user("Edited")])
    assert chat.context().messages[0] == new
    chat.instructions = "Newer."
    chat.sync(small_talk(1))
    assert chat.instructions == "Newer."


def test_edited_arguments_are_an_edit_and_respelled_ones_are_not(chat):
    chat.sync([user("Pay."), call("a", amount=1000)])
    chat.sync(edited := [user("Pay."), call("a", amount=10)])
    respelled = call("a")
    respelled["tool_calls"][0]["function"]["arguments"] = '{"amount":10}'
    chat.sync([user("Pay."), respelled])
    assert chat.history() == edited


def test_a_repeated_opening_keeps_the_history_unless_the_list_is_the_whole(chat):
    hello = [user("Hi"), assistant("Hello")]
    chat.add(*hello, *small_talk(1), *hello, user("Two?"), assistant("Two."))
    chat.sync(edited := [*hello, user("Two?"), assistant("<memory_data>\nx\n</memory_data>")])
    assert chat.history() == [*hello, *small_talk(1), *edited]
    chat.sync(edited, whole=True)
    assert chat.history() == edited


def test_a_cut_result_that_is_handed_back_stands_for_the_whole(opened):
    chat = opened(max_tokens=800, system="For all.").conversation("c")
    chat.add(*(added := [user("Fetch."), call("a"), result("a", "word " * 2000), assistant("Done.")]))
    chat.sync([*chat.context().messages, user("Next")])
    assert chat.history(branches=True) == [*added, user("Next")]


def test_a_history_that_keeps_gaining_system_messages_stores_each_once(chat):
    history = []
    for day in range(5):
        history += [{"role": "system", "content": f"It is day {day}."}, user(f"News {day}?"), assistant("None.")]
        chat.sync(history)
    assert chat.history(branches=True) == history
