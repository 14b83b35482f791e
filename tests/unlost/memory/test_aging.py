import random
from itertools import pairwise

import pytest

import unlost
from tests.unlost.memory.chats import assert_valid, assistant, call, prose, result, section, shown, small_talk, user
from unlost.inspection.listing import conversation
from unlost.inspection.past import PromptLog


def lecture(chat, turns, words=250):
    prompts = []
    for number in range(turns):
        chat.add(user(f"Question {number} on topic{number}?"))
        prompts.append(chat.context())
        chat.add(assistant(f"Answer {number}. {prose(words, number)}. The key is secret{number}x."))
    return prompts


def test_answers_shrink_in_batches_before_any_user_turn_leaves_and_are_still_recalled(opened, database):
    memory = opened(database)
    prompts = lecture(chat := memory.conversation("c"), 20)
    roomy = [prompt for prompt in prompts if "rest in message" not in shown(prompt)]
    assert roomy[-1].tokens > 3500
    last = prompts[-1].messages
    assert [message["content"] for message in last[:-1:2]] == [f"Question {n} on topic{n}?" for n in range(19)]
    assert last[1]["content"].startswith("Answer 0.")
    assert chat.read(int(last[1]["content"].split()[-1].rstrip("]"))).text.endswith("secret0x.")
    assert last[-2] == chat.history()[-3]
    assert "secret2x" in section(chat.context("What was secret2x?"), "recalled_messages")
    assert opened(database).conversation("c").context("So?").messages == chat.context("So?").messages
    past = memory._services.database.read(lambda sql: PromptLog(sql, conversation(sql, "c")))
    assert past.replay(past.prompts[-1], unlost.TokenCounter()).messages == last
    assert not past.prompts[-1].record.cuts


def test_the_shortened_turns_stay_a_common_prefix(opened):
    prompts = [shown(prompt) for prompt in lecture(opened(recall=0).conversation("c"), 30)]
    for before, after in pairwise(prompts):
        assert after.startswith(before.rpartition("rest in message")[0])


def test_shortening_can_be_switched_off_and_a_low_limit_for_one_prompt_leaves_no_trace(opened):
    assert "rest in" not in shown(lecture(opened(shorten_answers=False).conversation("c"), 16)[-1])
    lecture(chat := opened().conversation("c"), 6)
    assert "rest in" in shown(chat.context("So?", max_tokens=chat.context("So?").tokens * 2 // 3))
    assert chat.context("So?").messages == chat.history()


def test_one_answer_larger_than_the_window_pushes_no_turn_out(opened):
    chat = opened(max_tokens=2000).conversation("c")
    chat.add(*small_talk(3), user("Go on."), assistant(prose(4000)))
    assert chat.context("So?").messages[:7] == chat.history()[:7]


@pytest.mark.parametrize("seed", range(4))
def test_any_mix_of_long_answers_and_tools_fits_and_is_valid(opened, seed):
    chance = random.Random(seed)
    chat = opened(max_tokens=900, keep_results=chance.choice([None, 2]), summarizer=lambda _: "So.").conversation("c")
    for number in range(30):
        chat.add(user(question := f"Question {number}?"))
        for step in range(chance.choice([0, 0, 3])):
            chat.add(call(f"{number}-{step}"), result(f"{number}-{step}", prose(chance.randint(1, 200))))
        context = chat.context()
        assert_valid(context.messages)
        assert context.tokens <= 900
        assert question in shown(context)
        if chance.random() < 0.9:
            chat.add(assistant(prose(chance.choice([3, 150, 150, 1200]), number)))


def test_old_results_are_masked_in_batches_and_keep_their_handles(opened):
    chat, whole = opened(max_tokens=30_000, keep_results=3).conversation("c"), []
    chat.add(user("Check every shelf."))
    for step in range(10):
        chat.add(call(f"c{step}"), result(f"c{step}", prose(80, step)))
        results = [message["content"] for message in chat.context().messages if message["role"] == "tool"]
        whole.append(sum("left out" not in text for text in results))
    assert whole == [1, 2, 3, 4, 5, 3, 4, 5, 3, 4]
    assert results[0].endswith("all of it is in message 3 …]")
    chat.add(call(*"abcdefg"), *(result(id, prose(80)) for id in "abcdefg"))
    assert chat.context().messages[-7:] == chat.history()[-7:]
