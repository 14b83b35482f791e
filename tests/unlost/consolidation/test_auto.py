import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.unlost.consolidation.chats import (
    GUESS,
    SHARDS,
    assistant,
    chat,
    dialogue,
    step,
    text,
    user,
)
from unlost import Memory, Wording, consolidate

TASKS = [
    SHARDS,
    ["Could you write a toast for a wedding?", "The bride is Amara.", "Also mention the rain.", "Keep it short."],
    ["How many eggs are left?", "Ann bought a dozen eggs.", "She broke 3 of them."],
    ["Which laptop should I buy?", "It must be light.", "My budget is 900 euros."],
    ["Write a parser.", "It must not recurse.", "Use no libraries."],
    ["帮我写一封邀请函。", "日期是五月五日。", "必须用英文。"],
    ["Escribe un correo a mi jefe.", "Debe ser formal.", "La reunión es el 5 de mayo."],
    ["Écris une invitation.", "Elle doit être courte.", "La fête est à Lyon."],
    ["Plane eine Reise.", "Sie muss nach Norwegen gehen.", "Mein Budget ist 900 Euro."],
    ["Escreva um convite.", "A festa é em Lisboa.", "Deve ter no máximo 40 palavras."],
    # No cues ship for these.
    ["Сколько яблок осталось?", "Анна купила 12 яблок.", "Борис съел 3 яблока."],
    ["りんごは何個残っていますか？", "りんごを12個買いました。", "りんごを3個食べました。"],
    ["Berapa sisa apel?", "Ani membeli 12 apel.", "Budi makan 3 apel."],
    ["كم تفاحة بقيت؟", "اشترت سارة 12 تفاحة.", "أكل علي 3 منها."],
]
STOPS = [
    "Never mind.",
    "Stop, I'll do it myself.",
    "The trip is off.",
    "We are not going.",
    "No, Bob is doing that.",
    "I no longer need 2 rooms.",
    "算了，不去了。",
    "Vergiss die Reise.",
    "Olvídalo.",
    "Отмена, поездка не нужна.",
    "やっぱりやめます。",
    "Unohda koko matka.",
]
ONE_OFFS = [
    "Translate to German.",
    "Make it shorter.",
    "Write it in French.",
    "Summarize the trip in 3 lines.",
    "Your second point is wrong.",
    "Thanks, the trip is perfect!",
    "Something is wrong with the office printer.",
    "Übersetze es ins Englische.",
    "Переведи на немецкий.",
    "英語に翻訳して。",
]
OTHER_SUBJECTS = [
    "What is the capital of Peru?",
    "who won the cup in 2018",
    "Tell me about Rome.",
    "Write a poem about Oslo.",
    "My laptop is slow.",
    "I have a question about Docker.",
    "Mein Laptop ist kaputt.",
    "Wie spät ist es in Tokio?",
    "Расскажи про Рим.",
    "ما هي عاصمة بيرو؟",
    "介绍一下罗马。",
]


def listing(points):
    return " ".join(points)


@pytest.mark.parametrize("shards", TASKS)
def test_a_task_in_pieces_is_listed_in_the_users_words_alone_and_the_history_stays(shards):
    for count in range(2, len(shards) + 1):
        assert consolidate(chat(shards[:count])) == [*chat(shards[:count])[:-1], user(listing(shards[:count]))]


@pytest.mark.parametrize("turn", [*STOPS, *ONE_OFFS, *OTHER_SUBJECTS])
def test_a_turn_that_adds_nothing_is_sent_as_it_is(turn):
    assert consolidate(chat([*SHARDS, turn])) == chat([*SHARDS, turn])


@pytest.mark.parametrize("turn", [*STOPS, *OTHER_SUBJECTS])
def test_a_stop_or_another_subject_ends_the_task(turn):
    assert SHARDS[0] not in text(consolidate(chat([*SHARDS, turn, "It is 3 years old."]))[-1])


@pytest.mark.parametrize("turn", [*STOPS, *ONE_OFFS])
def test_a_stop_or_a_one_off_is_never_restated(turn):
    assert turn not in text(consolidate(chat([*SHARDS, turn, "We leave in May.", "There are 4 of us."]))[-1])


@pytest.mark.parametrize(
    "turns",
    [
        ["What is the refund window?", "My parcel is late.", "The parcel weighs 3 kilos."],
        ["How do I reset my password?", "The password works now."],
        ["When did Rome fall?", "That is not right."],
        ["I went hiking in Norway.", "It was 12 miles.", "My sister is 30."],
        ["Puoi rimborsare l'ordine 12?", "L'ordine era di 50 euro."],
        ["Create a ticket.", "It must be urgent."],
        ["refund policy", "shipping to Oslo", "top 5 plans"],
        ["Context: Hotels cost 180.\n\nQuestion: What do hotels cost?", "The hotels must have 4 stars."],
        ["Context: Hotels cost 180. Question: What do hotels cost?", "The hotels must have 4 stars."],
        [SHARDS[0], "Context:\nHotels cost 180.\n\nIt must be in Norway."],
    ],
)
def test_answered_questions_small_talk_and_passages_are_not_restated(turns):
    assert consolidate(chat(turns)) == chat(turns)


def test_a_new_task_is_listed_without_the_old_one():
    turns = [*SHARDS, "Write a poem.", "It must rhyme."]
    assert text(consolidate(chat(turns))[-1]) == listing(turns[-2:])


@pytest.mark.parametrize(
    "lines",
    [
        ["I need a plumber.", "Which part of town?", "I live in Soho.", "And when suits you?", "Friday is best."],
        ["Is my bike insured?", "That depends on your cover. Which policy do you have?", "I have the basic one."],
        ["Book a flight.", "Which date? 😊", "It is for May 3.", "When was your last booked?", "One stop in Oslo."],
        ["i need a cab", "where are you going", "the cab is for the airport"],
        ["Necesito una mesa.", "¿Para cuántas personas?", "Somos cuatro adultos y dos niños pequeños."],
        ["Ich brauche ein Taxi.", "Gern. Wohin soll es gehen?", "Zum Flughafen."],
        ["Tarvitsen hotellin.", "Missä kaupungissa?", "Mieluiten keskellä Turkua."],
        ["我想租一辆车。", "您在哪个城市取车？", "我在成都取车。"],
    ],
)
def test_replies_to_the_assistants_questions_are_gathered_in_any_language(lines):
    *earlier, last = consolidate(dialogue(*lines))
    assert earlier == dialogue(*lines)[:-1]
    assert all(text(last).count(piece) == 1 for piece in lines[::2])


@pytest.mark.parametrize(
    ("answer", "reply"),
    [
        ("Is there anything else?", "A florist in Bath."),
        ("¿Algo más?", "Un taxi a las 7."),
        ("It has been arranged. When shall I remind you?", "At 7."),
        ("Erledigt. Wann soll ich Sie erinnern?", "Um 7."),
        ("Your table is waiting. When do you want a cab?", "At 7."),
        ("See you at 7! Would you like a reminder?", "Yes, by email at 6."),
        ("Are you sure?", "No, wait for my husband!"),
        ("For how many?", "Write a poem."),
        ("For how many?", "I want to check my balance."),
        ("For how many?", "Do you know a florist?"),
        ("For how many?", "Never mind."),
        ("Shall I go ahead?", "Yes, please."),
        ("Tables are scarce. " * 40 + "Shall I say more?", "Some more about Bath."),
    ],
)
def test_a_turn_that_gives_no_missing_detail_does_not_repeat_the_order(answer, reply):
    messages = dialogue("Book a table.", answer, reply)
    assert consolidate(messages) == messages


@pytest.mark.parametrize(
    "lines",
    [
        ["Is there a table for two?", "Yes, and it is booked. When do you want a cab?", "At 7."],
        ["Kun je 50 euro overmaken?", "Ik heb 50 euro overgemaakt. Wil je een bevestiging?", "Ja, een bevestiging."],
        ["When do you open?", "At 9.", "Delete invoice 42."],
        ["When do you open?", "At 9.", "Error 404 on login page"],
        ["When do you open?", "We open at 9. Does that answer your question?", "My printer is broken."],
        ["Write a poem.", "Roses are red. Shall I add a verse?", "No, that's perfect. Bye!"],
        ["Write a poem.", "Roses are red.", "I have to go."],
    ],
)
def test_what_has_been_answered_or_carried_out_is_not_asked_for_again(lines):
    assert consolidate(dialogue(*lines)) == dialogue(*lines)


def test_a_tool_that_ran_for_another_speaker_ends_the_task():
    messages = [
        *(user("Book a flight to Rome.", name="Al"), assistant("What date?")),
        *(user("Book Al's for May 3.", name="Bo"), *step("a", "ok"), assistant("Very well.")),
        user("May 3 works.", name="Al"),
    ]
    assert consolidate(messages) == consolidate(messages, rewriter=lambda prompt: "1") == messages


@pytest.mark.parametrize("aside", ["Make it shorter.", "Why did you pick Spain?"])
def test_an_edit_or_a_question_about_the_answer_leaves_the_task_open(aside):
    assert text(consolidate(chat([SHARDS[0], aside, SHARDS[1]]))[-1]) == listing(SHARDS[:2])


def test_a_bare_reply_is_restated_with_the_question_that_it_answers():
    messages = dialogue("Book a table.", "For how many?", "4", "Which day?", "It is for Friday.")
    assert text(consolidate(messages)[-1]) == "Book a table. (“For how many?”) 4. It is for Friday."


def test_a_choice_is_restated_with_its_offer_and_without_the_question_that_led_to_it():
    turns = dialogue(SHARDS[0], GUESS, "We are 4. Which day is best?", "1. Monday\n2. Friday", "The second one.")
    assert consolidate(turns[:3]) == turns[:3]
    assert text(consolidate(turns)[-1]) == f"{SHARDS[0]} We are 4. (“1. Monday 2. Friday”) The second one."


def test_a_question_of_the_users_own_is_not_lost_in_an_older_task():
    messages = dialogue("Write a toast.", "Cheers!", "I have 3 parcels. What is the postage?", "To where?", "To Oslo.")
    assert text(consolidate(messages)[-1]) == "I have 3 parcels. What is the postage? To Oslo."


def test_accepting_the_answer_does_not_ask_for_it_again():
    turns = dialogue(SHARDS[0], GUESS, "Let's go with that.")
    assert consolidate(turns) == turns


@pytest.mark.parametrize(
    "points",
    [
        ["The budget is 500.", "Make it 800 instead of 500."],
        ["It is in Graz.", "It must be Graz, not Linz."],
        ["Marta is the guide.", "Change the guide to Jon."],
    ],
)
def test_a_correction_follows_what_it_corrects_and_no_rule_drops_either(points):
    assert text(consolidate(chat([SHARDS[0], *points]))[-1]) == listing([SHARDS[0], *points])


def test_a_requirement_goes_to_the_task_that_it_names():
    turns = ["Write a haiku about rain.", "It must be sad.", "Write a regex for dates.", "The haiku must rhyme."]
    assert text(consolidate(chat(turns))[-1]) == listing([*turns[:2], turns[3]])


def test_a_requirement_that_says_it_goes_to_the_latest_task():
    turns = ["Plan a stay of 8 nights.", "Plan a cruise.", "It is for 4 nights."]
    assert text(consolidate(chat(turns))[-1]) == listing(turns[1:])


@pytest.mark.parametrize("lines", [SHARDS, ["Book a table.", "It is for 4.", "It is on Friday.", "It is at 7."]])
def test_output_that_an_app_stores_as_history_does_not_pile_up(lines):
    messages = []
    for line in lines:
        messages = [*consolidate([*messages, user(line)]), assistant("What time or place?")]
    assert text(messages[-2]) == listing(lines)


def with_embedder(embedder, *lines):
    pytest.importorskip("qdrant_client")
    with Memory(embedder=embedder) as memory:
        conversation = memory.conversation("c")
        conversation.add(*dialogue(*lines))
        return text(consolidate(conversation.context().messages)[-1])


def by_subject(texts):
    """An axis for food, one for each probe that memory sends, and one for all else."""
    axes = ["table|gluten", "Granite", "invoice", "goalkeeper", "loop", ""]
    nearest = [next(axis for axis in axes if re.search(axis, one)) for one in texts]
    return [[float(axis == found) for axis in axes] for found in nearest]


ASKED = ["Book a table.", "Any wishes?"]
IGNORES = "My laptop battery drains within 2 hours."
REPLIES = "There can be nothing containing gluten, dairy, shellfish, peanuts or sesame."


def test_memorys_embedder_tells_a_reply_from_a_change_of_subject():
    assert with_embedder(by_subject, *ASKED, IGNORES) == IGNORES
    assert with_embedder(by_subject, *ASKED, REPLIES) == listing([ASKED[0], REPLIES])
    assert with_embedder(None, *ASKED, REPLIES) == REPLIES


def test_the_rules_decide_if_the_embedder_fails(caplog):
    assert with_embedder(lambda texts: 1 / 0, *ASKED, IGNORES) == with_embedder(None, *ASKED, IGNORES)
    assert "ZeroDivisionError" in caplog.text


@pytest.mark.parametrize("request_", ["Refund order A1.", "Write a file for me.", "Can you refund order A1?"])
def test_a_request_that_a_tool_carried_out_is_not_made_again(request_):
    messages = [user(request_), *step("a", "done"), assistant("Is that all?"), user("The order total is 50.")]
    assert consolidate(messages) == messages


@pytest.mark.parametrize("strategy", ["auto", "restart"])
def test_nor_is_it_when_memory_leaves_the_tool_traffic_out(strategy):
    conversation = Memory(keep_tool_traffic=False).conversation("c")
    conversation.add(user("Write a file for me."), *step("a", "done"), assistant("Done."))
    messages = [*conversation.context(query=SHARDS[1]).messages, user(SHARDS[1])]
    assert consolidate(messages, strategy) == dialogue("Write a file for me.", "Done.", SHARDS[1])


def test_an_action_is_open_only_while_the_assistant_asks_back():
    turns = ["Book a table.", "It is for 4."]
    assert text(consolidate(chat(turns, "For how many?"))[-1]) == listing(turns)
    for answer in ("Booked! Anything else?", "Anything else? Your table is booked."):
        assert consolidate(chat(turns, answer)) == chat(turns, answer)


def test_every_step_of_a_tool_loop_gets_the_same_turn():
    assert consolidate([*chat(), *step("a", "sunny")]) == [*consolidate(chat()), *step("a", "sunny")]


def test_passages_stay_outside_the_list():
    template = "Context:\nHotels cost 180.\n\nQuestion: {}\nAnswer:"
    result = consolidate(chat([*SHARDS[:2], template.format(SHARDS[2])]), question=SHARDS[2])
    assert text(result[-1]) == template.format(listing(SHARDS))


def test_points_without_a_closing_mark_stay_apart():
    assert text(consolidate(chat(["plan a trip", "it must be cheap"]))[-1]) == "plan a trip. it must be cheap"


def test_a_list_is_sent_whole_or_not_at_all():
    assert consolidate(chat(), max_tokens=10) == chat()


def test_the_wording_can_be_replaced():
    wording = Wording(auto="Bisher: {earlier} Jetzt: {current}")
    assert text(consolidate(chat(), wording=wording)[-1]) == "Bisher: {} {} Jetzt: {}".format(*SHARDS)


FINNISH = ["Suunnittele matka.", "Käännä saksaksi.", "Kohteen pitää olla Norja.", "Budjetti on pieni."]


@pytest.mark.parametrize("reply", ["1, 3", "[3,1]", "<think>2?</think>\n1 3."])
def test_a_rewriter_picks_the_turns_in_any_language(reply):
    prompts = []
    result = consolidate(chat(FINNISH), rewriter=lambda prompt: prompts.append(prompt) or reply)
    assert text(result[-1]) == listing([FINNISH[0], *FINNISH[2:]])
    assert [f"3. User: {FINNISH[2]}" in prompt for prompt in prompts] == [True]


def test_a_rewriter_may_decline_and_is_never_offered_a_finished_action_or_another_speakers_turn():
    assert consolidate(chat(), rewriter=lambda prompt: "0") == chat()
    for messages in (
        [user("Refund A1."), *step("a", "done"), assistant("Very well."), user("It was 50.")],
        dialogue("Refund A1.", "It has been refunded.", "It was 50."),
        [user(SHARDS[0], name="Ann"), assistant(GUESS), user(SHARDS[1], name="Bo")],
    ):
        assert consolidate(messages, rewriter=lambda prompt: "1") == messages


@pytest.mark.parametrize("reply", ["", "7", "Not 1, I think.", "I cannot help with that.", "Norway is lovely.", None])
def test_the_rules_decide_if_the_rewriter_does_not(reply, caplog):
    assert consolidate(chat(), rewriter=lambda prompt: reply) == consolidate(chat())
    assert caplog.text.count("uses the rules") == 1


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from([*SHARDS * 6, *STOPS, *ONE_OFFS, *OTHER_SUBJECTS]) | st.text(min_size=1), min_size=1))
def test_nothing_is_lost_and_a_second_pass_adds_nothing(turns):
    messages = chat([turn for turn in turns if turn.strip()] or SHARDS)
    result = consolidate(messages)
    assert result[:-1] == messages[:-1]
    assert text(messages[-1]).strip() in text(result[-1])
    assert consolidate(result) == result
