import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unlost.messages.message import Message
from unlost.search import query_plan
from unlost.search.rank_fusion import fuse
from unlost.tasks.exchanges import Exchange, exchanges_before
from unlost.tasks.subjects import subject_terms

KILN = Exchange("How hot does the pottery kiln get?", "The kiln reaches 1,200 degrees.")


def plan(turn, earlier):
    return query_plan.plan(Exchange(turn), earlier)


def texts(found):
    return list(found.queries)


def fused(found, results, **options):
    return [one.item for one in fuse(found, results, key=str, text=str, **options)]


@pytest.mark.parametrize(
    "turn",
    [
        *("Shorter, please.", "Put it in 3 bullet points", "Translate to Korean.", "Why?", "Are you sure?", "👍", ""),
        *(
            "MAKE IT SHORTER",
            "再简短一点",
            "もっと短くして。",
            "Hazlo más corto.",
            "Rends-le plus court.",
            "Сделай короче.",
        ),
    ],
)
def test_a_turn_with_nothing_to_search_for_searches_for_the_subject(turn):
    found = plan(turn, [KILN, Exchange("Rewrite that.", "Very hot."), Exchange("Thanks!", "You are welcome.")])
    assert texts(found)[:2] == [turn, KILN.question]
    assert found.question == KILN.question
    assert "welcome" not in texts(found)[2]


@pytest.mark.parametrize(
    "turn",
    ["What does rewrite do?", "Tables", "And 2019?", "What about Go?", "What is IT?", "长城有多长？", "ねこは？"],
)
def test_a_word_that_could_be_a_subject_is_searched_for(turn):
    assert subject_terms(turn)
    assert texts(plan(turn, [KILN]))[0] == turn


def test_a_first_turn_and_a_long_one_cost_one_search():
    assert texts(plan("Make it shorter.", [])) == ["Make it shorter."]
    assert texts(plan(KILN.question, [Exchange("Hi!", "Hello.")])) == [KILN.question]
    pasted = " ".join(f"part{number}" for number in range(100))
    assert texts(plan(pasted, [KILN])) == [pasted]


def test_yes_searches_for_what_was_offered():
    found = plan("Yes please.", [Exchange(KILN.question, "Very hot. " * 50 + "Shall I go on to the glazes?")])
    assert "glazes" in texts(found)[-1] and "glazes" in found.question


def test_only_a_turn_that_leans_on_the_conversation_is_completed():
    assert plan("Is it electric?", [KILN]).question == f"{KILN.question} Is it electric?"
    assert plan("When do weaving classes start?", [KILN]).question == "When do weaving classes start?"


def test_a_new_subject_outranks_the_old_one_that_two_searches_found():
    old, new = [f"kiln {n}" for n in range(3)], [f"weaving classes start {n}" for n in range(3)]
    assert fused(plan("When do weaving classes start?", [KILN]), [new, old, old]) == new


def test_an_edit_in_an_unknown_language_keeps_the_subject_first():
    junk, subject = [f"other {n}" for n in range(4)], [f"kiln {n}" for n in range(4)]
    found = plan("Tee siitä lyhyempi.", [KILN])
    assert fused(found, [junk, subject, subject])[:3] == subject[:3]


def test_a_reply_to_the_assistants_question_searches_for_its_whole_task():
    earlier = [KILN, Exchange("How much is a course?", "Which craft?"), Exchange("Weaving baskets.", "In which town?")]
    assert plan("I live in Leeds.", earlier).question == "How much is a course? Weaving baskets. I live in Leeds."


def test_another_speakers_subject_is_not_searched_for():
    earlier = [KILN._replace(speaker="Ann"), Exchange("When is weaving taught?", "On Mondays.", speaker="Bo")]
    found = query_plan.plan(Exchange("Is it electric?", speaker="Ann"), earlier)
    assert found.question == f"{KILN.question} Is it electric?"


@pytest.mark.parametrize(
    "turn",
    [
        "Great, thanks!",
        "Is the pottery kiln electric?",
        "When do evening classes in basket weaving for beginners start?",
        "What is raku glazing, and is it safe for teacups, bowls and plates?",
    ],
)
def test_a_turn_that_needs_no_history_costs_one_search(turn):
    assert texts(plan(turn, [KILN])) == [turn]


def test_a_short_question_gains_the_passage_that_is_about_both_it_and_the_subject():
    plain, both = ["loom repairs", "wheel repairs"], "pottery kiln repairs"
    assert fused(plan("What about repairs?", [KILN]), [plain, [both], [both]]) == [both, *plain]


def test_a_stored_turn_is_not_its_own_history_but_a_repeated_one_is():
    call = {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "find", "arguments": "{}"}}]}
    said = [Message.of("user", "A?"), Message.of("assistant", "<think>x</think>B."), Message.of("user", "C?")]
    assert exchanges_before("C?", reversed([*said, Message.parse(call)])) == [Exchange("A?", "B.")]
    assert exchanges_before("C?", reversed([*said, Message.of("assistant", "D.")])) == [
        Exchange("A?", "B."),
        Exchange("C?", "D."),
    ]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.text(), st.lists(st.builds(Exchange, st.text(), st.text()), max_size=4), st.data())
def test_any_conversation_gets_few_searches_and_keeps_all_that_the_turn_finds_alone(turn, earlier, data):
    found = plan(turn, earlier)
    assert 1 <= len(set(texts(found))) == len(found.queries) <= 3
    results = [data.draw(st.lists(st.sampled_from("abcdefgh"), unique=True)) for _ in found.queries]
    ranked = fused(found, results)
    assert texts(found)[0] == turn
    assert len(set(ranked)) == len(ranked) <= len(results[0]) + max(map(len, results))
    assert set(results[0]) <= set(ranked)
    assert len(results) > 1 or ranked == results[0]
