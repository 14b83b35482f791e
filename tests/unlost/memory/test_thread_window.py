"""`select="relevant"`: a prompt holds its question's thread, the last few turns, the blocks and the notes."""

import random

import pytest

import unlost
from tests.replays import replayed
from tests.unlost.memory.chats import assistant, call, prose, result, section, shown, text, user

MIGRATION = [
    user("Plan the database migration to Postgres."),
    assistant("Dump the database, restore it on Postgres, and switch."),
    user("How long will the database be down?"),
    assistant("The Postgres restore takes an hour."),
]
SUBJECTS = ["party venue", "designer advert", "garden fence"]
QUESTION = user("Summarise the database migration")


def others(count):
    said = [(SUBJECTS[n % 3], n) for n in range(count)]
    return [
        one
        for name, n in said
        for one in (user(f"Describe {name} option {n}."), assistant(f"The {name} o{n} is fine."))
    ]


def test_only_the_thread_and_the_last_turns_are_sent_although_all_would_fit(opened):
    chat = opened(max_tokens=16000, select="relevant").conversation("c")
    chat.add(*MIGRATION[:2], *others(4), *MIGRATION[2:], *others(9)[8:], QUESTION)
    context = chat.context()
    assert context.messages == [*MIGRATION, *others(9)[-6:], QUESTION]
    assert {part.reason for part in context.parts if part.fate == "dropped"} == {"not in the question's thread"}


def test_a_thread_that_has_been_evicted_comes_back_whole_and_is_recorded(opened, tmp_path):
    memory = opened(tmp_path / "chat.db", max_tokens=1000, select="relevant", summarizer=lambda prompt: "On fences.")
    chat = memory.conversation("c")
    for message in [*MIGRATION, *others(60), QUESTION]:
        chat.add(message)
        context = chat.context() if message["role"] == "user" else None
    assert chat.summaries()
    assert [text(one).rpartition("\n")[2] for one in context.messages] == list(
        map(text, [*MIGRATION, *others(60)[-6:], QUESTION])
    )
    assert "On fences." not in shown(context)
    chat.add(assistant("Dump, restore, switch."))
    assert replayed(memory, "c")[-1] == list(map(text, context.messages))

    memory.forget(conversation="c", message=1)
    chat.add(QUESTION)
    assert MIGRATION[0]["content"] not in shown(chat.context()) + repr(replayed(memory, "c"))


def test_blocks_and_the_notes_of_other_threads_stay(opened):
    chat = opened(max_tokens=16000, select="relevant").conversation("c")
    chat.blocks["human"] = "Prefers trains."
    chat.add(user("I am allergic to peanuts."), assistant("Noted."), *others(3), *MIGRATION, *others(9)[6:], QUESTION)
    context = chat.context()
    assert "user: I am allergic to peanuts." in section(context, "earlier_messages")
    assert "Prefers trains." in section(context, "working_context")


def test_an_instruction_in_the_thread_comes_with_what_takes_it_back(opened):
    chat = opened(max_tokens=16000, select="relevant").conversation("c")
    chat.add(user("From now on, always answer in French. Plan the database migration."), assistant("Bien."), *others(2))
    chat.add(user("Go back to English."), assistant("Fine."), *others(9)[4:], QUESTION)
    prompt = shown(chat.context())
    assert prompt.rindex("answer in French") < prompt.rindex("Go back to English.")


def test_a_thread_does_not_reach_past_a_reset(opened):
    chat = opened(max_tokens=16000, select="relevant").conversation("c")
    chat.add(*MIGRATION)
    chat.reset()
    chat.add(QUESTION)
    assert chat.context().messages == [QUESTION]


@pytest.mark.parametrize("seed", range(4))
def test_any_prompt_fits_and_has_its_question_and_whole_turns_in_order(opened, seed):
    chance = random.Random(seed)
    chat = opened(max_tokens=800, select="relevant").conversation("c")
    for number in range(60):
        question = f"q{number} Describe the {chance.choice(SUBJECTS)} " + prose(chance.choice([1, 5, 60]), number)
        chat.add(user(question))
        for step in range(chance.choice([0, 0, 2])):
            chat.add(call(f"c{number}-{step}"), result(f"c{number}-{step}", prose(chance.choice([3, 400]), step)))
        context = chat.context()
        assert unlost.TokenCounter().prompt(context.messages) <= 800
        assert question in shown(context)
        handles = [part.handle for part in context.parts if part.region == "queue" and part.position is not None]
        assert handles == sorted(handles)
        called = [one["id"] for message in context.messages for one in message.get("tool_calls", ())]
        assert called == [message["tool_call_id"] for message in context.messages if message["role"] == "tool"]
        chat.add(assistant(f"a{number} {prose(8, -number)}"))


def test_another_value_is_refused():
    with pytest.raises(unlost.ConfigurationError, match="relevant"):
        unlost.Memory(select="best")


def test_in_a_group_a_bystanders_fact_is_shown_if_the_assistant_was_told_it(opened):
    def says(name, text):
        return {**user(text), "name": name}

    chat = opened(max_tokens=16000, select="relevant").conversation("room")
    chat.add(says("tomek", "I am allergic to peanuts."), assistant("Noted."), says("olu", "I live in Lagos."))
    chat.add(*(says("zed", f"Build {number} is green.") for number in range(20)))
    chat.add(says("ines", "Is the build green enough to book a caterer?"))
    prompt = shown(chat.context())
    assert "user (tomek): I am allergic to peanuts." in prompt and "Lagos" not in prompt


def test_a_question_in_no_thread_gets_the_turns_that_it_would_get_by_default(opened):
    chat = opened(max_tokens=16000, select="relevant").conversation("c")
    messages = [*MIGRATION, *others(6), user("Summarise our whole conversation.")]
    chat.add(*messages)
    assert chat.context().messages == messages
