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
from unlost.consolidation.task import LOOK_BACK, Said, open_task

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
    "Thanks, it is perfect!",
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
def test_a_turn_that_adds_nothing_is_sent_as_it_is_and_ends_the_task(turn):
    assert consolidate(chat([*SHARDS, turn])) == chat([*SHARDS, turn])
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
    turns = [*SHARDS, "Forget that. Write a poem.", "It must rhyme."]
    assert text(consolidate(chat(turns))[-1]) == listing(["Write a poem.", "It must rhyme."])


def test_a_choice_is_listed_with_its_option_and_without_the_question():
    turns = dialogue(SHARDS[0], GUESS, "We are 4. Which day is best?", "1. Monday\n2. Friday", "The second one.")
    assert consolidate(turns[:3]) == turns[:3]
    assert text(consolidate(turns)[-1]) == listing([SHARDS[0], "We are 4.", "The second one. Friday."])


IDEAS = "Some ideas:\n\n" + "".join(
    f"{n}. **{city}**: fine. {'Lots to see. ' * 9}\n" for n, city in enumerate("ABC", 1)
)


@pytest.mark.parametrize(
    ("offer", "reply", "taken"),
    [
        (f"{IDEAS}\nWhich shall I plan?", "Option 2.", "(“Which shall I plan?”) B: fine."),
        (f"{IDEAS}\nWhich shall I plan?", "I'll go with the last one, please.", "(“Which shall I plan?”) C: fine."),
        ("Where to?\n- Porto\n- Graz", "I'll take the first.", "(“Where to?”) Porto."),
        ("Where to?\n- Porto\n- Graz", "Let's go with the second.", "(“Where to?”) Graz."),
        ("Should I leave out Leeds or New York?", "The latter.", "(“Should I leave out New York?”) New York."),
        ("¿Prefieres Lima o Quito?", "La primera.", "(“¿Prefieres Lima?”) Lima."),
        ("1、北京\n2、上海\n你想去哪里？", "第二个吧。", "(“你想去哪里？”) 上海."),
    ],
)
def test_the_option_follows_the_turn_that_takes_it_and_later_stands_in_its_place(offer, reply, taken):
    turns = dialogue(SHARDS[0], offer, reply)
    assert consolidate(turns) == [*turns[:-1], user(listing([SHARDS[0], reply, taken]))]
    turns = dialogue(SHARDS[0], offer, reply, GUESS, "We are 4.")
    assert consolidate(turns) == [*turns[:-1], user(listing([SHARDS[0], taken, "We are 4."]))]


def test_a_choice_without_a_full_stop_does_not_run_into_its_option():
    turns = dialogue(SHARDS[0], "1. 40 seats\n2. 60 seats\nWhich?", "Option 2")
    assert text(consolidate(turns)[-1]) == f"{SHARDS[0]} Option 2. (“Which?”) 60 seats."


def test_an_empty_option_is_not_taken():
    turns = dialogue(SHARDS[0], f"{IDEAS}4. ****\nWhich shall I plan?", "The last one.")
    assert consolidate(turns) == turns


def test_accepting_the_answer_does_not_ask_for_it_again():
    turns = dialogue(SHARDS[0], GUESS, "Let's go with that.")
    assert consolidate(turns) == turns


@pytest.mark.parametrize(
    ("offer", "reply", "quoted"),
    [
        ("Would you like Rome, Leeds or York?", "The first.", "Would you like Rome, Leeds or York?"),
        ("By rail or by air?", "The latter.", "By rail or by air?"),
        ("Where to?\n1. Porto\n2. Graz", "2", "Where to? 1. Porto 2. Graz"),
        ("Where to?\n1. Porto\n2. Graz", "Number 7", "Where to? 1. Porto 2. Graz"),
        ("Where to?\n1. Porto\n2. Graz", "I hate the first.", "Where to? 1. Porto 2. Graz"),
    ],
)
def test_in_doubt_the_whole_offer_is_quoted(offer, reply, quoted):
    turns = dialogue(SHARDS[0], offer, reply)
    assert consolidate(turns) == [*turns[:-1], user(listing([SHARDS[0], f"(“{quoted}”) {reply}"]))]


@pytest.mark.parametrize(
    "reply", ["2", "The first and the third.", "Not the second one.", "Explain the second one.", "One second."]
)
def test_a_long_offer_with_no_clear_choice_adds_nothing(reply):
    turns = dialogue(SHARDS[0], f"{IDEAS}\nWhich shall I plan?", reply)
    assert consolidate(turns) == turns


@pytest.mark.parametrize(
    ("earlier", "correction"),
    [
        ("It is in Graz.", "Sorry, I meant Linz, not Graz."),
        ("We are 4.", "Make it 6 instead of 4."),
        ("The budget is 500.", "Actually, the budget is 800."),
        ("Marta is the guide.", "Change the guide to Jon."),
        ("Somos 4.", "Somos 6 en vez de 4."),
    ],
)
def test_a_corrected_sentence_stays_in_the_history_and_is_not_restated(earlier, correction):
    turns = chat([SHARDS[0], f"It must be cheap. {earlier}", correction])
    assert consolidate(turns) == [*turns[:-1], user(listing([SHARDS[0], "It must be cheap.", correction]))]


@pytest.mark.parametrize(
    "points",
    [
        ["The budget is 500.", "Make it 800 instead of 500."],
        ["It is in Graz.", "It must be Graz, not Linz."],
        ["The guide is Marta.", "Actually, Jon is a guide too."],
        ["The hotel is 90 euros.", "Actually, the flight is 200 euros."],
        ["It is in Graz on Monday.", "I meant Linz, not Graz."],
        ["Day 1 is in Graz.", "Day 2 is in Linz."],
        ["The guide is Marta.", "The guide is Jon."],
        ["It must mention Marta.", "Sorry, it must also mention Jon."],
        ["It must start after 5.", "Actually it must start before 9."],
        ["The start is on Friday.", "Actually, the start is not on Monday."],
    ],
)
def test_a_sentence_that_may_say_more_than_its_correction_is_restated(points):
    assert text(consolidate(chat([SHARDS[0], *points]))[-1]) == listing([SHARDS[0], *points])


OBJECTIONS = [
    "That's wrong.",
    "Are you sure? Try again.",
    "You forgot the budget.",
    "This is not what I asked for.",
    "Das stimmt nicht.",
    "Eso está mal.",
    "不对，重来。",
]


@pytest.mark.parametrize("objection", OBJECTIONS)
def test_an_objection_follows_the_request_that_was_missed_and_is_itself_never_restated(objection):
    turns = chat([*SHARDS, objection])
    assert consolidate(turns) == [*turns[:-1], user(listing([*SHARDS, objection]))]
    assert objection not in text(consolidate(chat([*SHARDS, objection, "We leave in May."]))[-1])


@pytest.mark.parametrize(
    "turns",
    [
        [*SHARDS, "What is wrong with my laptop?"],
        [*SHARDS, "Something is wrong with the office printer."],
        [*SHARDS, "That's wrong, forget it."],
        [*SHARDS, "Translate to German.", "That's wrong."],
        ["Refund order A1.", "That's wrong."],
    ],
)
def test_other_complaints_add_nothing(turns):
    assert consolidate(chat(turns)) == chat(turns)


def test_an_objection_does_not_repeat_what_a_tool_has_done():
    messages = [user("Write a file for me."), *step("a", "done"), assistant("Done."), user("That's wrong.")]
    assert consolidate(messages) == messages


def test_an_objection_that_repeats_a_value_adds_nothing():
    turns = chat(["Plan a weekend in Graz.", "No, the city is Graz."])
    assert consolidate(turns) == turns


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


def test_several_speakers_are_named():
    messages = [user(SHARDS[0], name="Ann"), assistant(GUESS), user(SHARDS[1], name="Bo")]
    assert text(consolidate(messages)[-1]) == f"Ann: {SHARDS[0]}\nBo: {SHARDS[1]}"


def test_points_without_a_closing_mark_stay_apart():
    assert text(consolidate(chat(["plan a trip", "it must be cheap"]))[-1]) == "plan a trip. it must be cheap"


def test_a_list_is_sent_whole_or_not_at_all():
    assert consolidate(chat(), max_tokens=10) == chat()


def test_the_wording_can_be_replaced():
    wording = Wording(auto="Bisher: {earlier} Jetzt: {current}")
    assert text(consolidate(chat(), wording=wording)[-1]) == "Bisher: {} {} Jetzt: {}".format(*SHARDS)


def test_only_the_latest_turns_are_read():
    assert open_task([None] * 10_000 + [Said("Hello.")] * LOOK_BACK) == []


FINNISH = ["Suunnittele matka.", "Käännä saksaksi.", "Kohteen pitää olla Norja.", "Budjetti on pieni."]


@pytest.mark.parametrize("reply", ["1, 3", "[3,1]", "<think>2?</think>\n1 3."])
def test_a_rewriter_picks_the_turns_in_any_language(reply):
    prompts = []
    result = consolidate(chat(FINNISH), rewriter=lambda prompt: prompts.append(prompt) or reply)
    assert text(result[-1]) == listing([FINNISH[0], *FINNISH[2:]])
    assert [f"3. User: {FINNISH[2]}" in prompt for prompt in prompts] == [True]


def test_a_rewriter_may_decline_and_is_never_offered_a_finished_action():
    assert consolidate(chat(), rewriter=lambda prompt: "0") == chat()
    messages = [user("Refund A1."), *step("a", "done"), assistant("Done."), user("It was 50.")]
    assert consolidate(messages, rewriter=lambda prompt: "1") == messages


@pytest.mark.parametrize("reply", ["", "7", "Not 1, I think.", None])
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
