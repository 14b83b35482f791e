import pytest

from tests.unlost.consolidation.chats import (
    GUESS,
    STRATEGIES,
    assistant,
    chat,
    settings_for,
    text,
    user,
)
from unlost import consolidate

OLD = ["Write an invitation to a picnic.", "The date is May 5."]
OLD_CHINESE = ["帮我写一封野餐邀请函。", "日期是五月五日。"]
DETAILS = ["The limit is forty words.", "The tone is formal."]


def run(messages, strategy):
    return consolidate(messages, strategy, **settings_for(strategy))


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize(
    ("old", "opening"),
    [
        (OLD, "New topic: how do tides work?"),
        (OLD, "On a different note, how do tides work?"),
        (OLD, "Thanks. Let's talk about something else. How do tides work?"),
        (OLD, "Forget all that. How do tides work?"),
        (OLD, "Never mind the picnic. I need a poem for Friday."),
        (OLD, "Thanks! Now plan a trip to Peru."),
        (OLD, "Could you write a complaint to my landlord?"),
        (OLD, "Forget that one. Write one line about tides."),
        (OLD, "A different one: plan a trip to Peru."),
        (["Write the agenda for Monday.", OLD[1]], "Write the agenda for the retreat."),
        (OLD_CHINESE, "换个话题，潮汐是怎么形成的？"),
        (OLD_CHINESE, "算了，帮我订一张去上海的票。"),
        (OLD_CHINESE, "请写一首关于秋天的诗。"),
    ],
)
def test_only_the_current_topic_is_consolidated_and_the_rest_stays(strategy, old, opening):
    finished = [*(run(chat(old), strategy) if strategy == "snowball" else chat(old)), assistant(GUESS)]
    assert run(chat([*old, opening]), strategy) == [*finished, user(opening)]
    result = run(chat([*old, opening, *DETAILS]), strategy)
    assert result[:4] == finished
    assert [text(result[-1]).count(said) for said in [*old, opening, *DETAILS]] == [0, 0, 1, 1, 1]
    assert text(result[-1]).count(GUESS) == (strategy in ("restart", "rewrite"))
    assert run(result, strategy) == result


@pytest.mark.parametrize(
    "turn",
    [
        "Add a line about parking.",
        "Write it in French.",
        "Now write the invitation.",
        "Write an invitation.",
        "Write a shorter version.",
        "Now write a title for it.",
        "Change the subject line to Picnic.",
        "Write an invitation to a picnic.",
        "再加一句关于停车的说明。",
    ],
)
def test_an_addition_or_a_correction_is_not_a_change(turn):
    assert len(consolidate(chat([*OLD, turn]), "restart")) == 1


@pytest.mark.parametrize("strategy", ["auto", "recap", "snowball"])
def test_a_return_to_an_earlier_task_restates_that_alone(strategy):
    result = consolidate(chat([*OLD, "How do tides work?", "The picnic is for 12 people."]), strategy)
    assert [said in text(result[-1]) for said in [*OLD, "tides"]] == [True, True, False]


@pytest.mark.parametrize("strategy", ["auto", *STRATEGIES])
def test_a_turn_is_never_joined_to_another_speakers_task(strategy):
    opening = [user(OLD[0], name="Ann"), assistant("For which day?")]
    messages = [*opening, user("It must be in Norway.", name="Bo")]
    assert run(messages, strategy) == messages

    messages += [assistant(GUESS), user(OLD[1], name="Ann")]
    *earlier, last = run(messages, strategy)
    assert earlier == messages[:-1]
    assert "Norway" not in text(last)
    # Restart and rewrite cannot replace turns that another's stand between.
    assert (OLD[0] in text(last)) == (strategy not in ("restart", "rewrite"))


@pytest.mark.parametrize("strategy", ["auto", *STRATEGIES])
def test_a_task_that_was_reported_done_is_not_taken_in_again(strategy):
    for answer in ("The cake has been ordered.", "The baker expects you at noon."):
        messages = chat(["Order a cake.", "It must be lemon."], answer)
        assert run(messages, strategy) == messages


@pytest.mark.parametrize(
    ("turns", "is_restated"),
    [
        ([*OLD, "Which font do you recommend?"], True),
        ([*OLD, "Does a picnic need a permit?"], True),
        (["Ann has 3 hens.", "Each lays 2 eggs.", "What is the weekly total?"], True),
        ([*OLD, "How do tides work?"], False),
    ],
)
def test_recap_restates_the_task_before_a_question_unless_that_is_on_a_new_subject(turns, is_restated):
    assert (turns[0] in text(consolidate(chat(turns), "recap")[-1])) == is_restated


def test_an_app_that_picks_the_turn_gets_the_task_restated_whatever_the_turn_says():
    messages = chat([*OLD, "Can you give me the finished card?"])
    assert consolidate(messages, "recap") == messages
    assert OLD[1] in text(consolidate(messages, "recap", when=lambda messages: True)[-1])


def test_a_stored_restart_after_an_earlier_topic_keeps_its_turns():
    shards, messages = ["Write a complaint to my landlord.", *DETAILS], [*chat(OLD), assistant(GUESS)]
    for shard in shards:
        messages = [*consolidate([*messages, user(shard)], "restart"), assistant(GUESS)]
    assert [text(messages[-2]).count(said) for said in [*OLD, *shards]] == [0, 0, 1, 1, 1]


@pytest.mark.parametrize(
    "questions",
    [
        ["Who hosts the fair?", "Is it on v2.1?", "And is the concert free?"],
        ["who hosts the fair", "where is it held", "Thanks. When does it end?"],
        ["谁主办这次展会？", "门票贵吗", "那音乐会在哪里呢？"],
    ],
)
def test_answered_questions_are_not_asked_again_without_their_answers(questions):
    assert run(chat(questions), "restart") == run(chat(questions), "rewrite") == chat(questions)


@pytest.mark.parametrize("strategy", ["restart", "rewrite"])
@pytest.mark.parametrize(
    "turns",
    [
        ["What is the refund window?", "Only for Europe.", "How do I reset my password?"],
        ["What is the refund window?", "Only for Europe.", "Do you ship to Norway?"],
        ["What is the refund window?", "Thanks.", "How do I reset my password?"],
        ["What is the refund window?", "I forgot my password. How do I reset it?"],
        ["What is the refund window?", "My parcel is late. " * 60 + "Who can trace it?"],
        ["What is the refund window?", "Can you tell me how shipping works?"],
        ["Tell me about refunds.", "Please explain shipping."],
        ["Hi!", "What is the refund window?"],
        ["Plan a trip for me.", "It must be in Norway.", "Great, thanks a lot!"],
        ["Plan a trip for me.", "It must be in Norway.", "Never mind."],
        ["¿Qué planes hay?", "¿Y en Oslo?"],
        ["退货期限是多久？", "只看欧洲。", "怎么重置密码？"],
        ["退货期限是多久？", "介绍一下运费。"],
        ["帮我写一封邀请函。", "好的，谢谢！"],
    ],
)
def test_what_has_had_its_answer_is_not_taken_in_again(strategy, turns):
    assert run(chat(turns), strategy) == chat(turns)


def test_a_refinement_joins_the_latest_question_alone():
    turns = ["What is the refund window?", "Only for Europe.", "How do parcels go?", "Only for Norway."]
    result = run(chat(turns), "restart")
    assert result[:-1] == chat(turns)[:4]
    assert [turn in text(result[-1]) for turn in turns] == [False, False, True, True]


def test_thanks_do_not_end_a_task():
    turns = ["Plan a trip for me.", "Thanks!", "It must be in Norway."]
    assert text(consolidate(chat(turns))[-1]) == f"{turns[0]} {turns[2]}"
