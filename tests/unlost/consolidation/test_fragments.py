import pytest

from tests.unlost.consolidation.chats import assistant, chat, step, text, user
from unlost import consolidate


@pytest.mark.parametrize(
    ("question", "fragment", "meant"),
    [
        ("What is the VAT rate in the UK?", "What about in the UAE?", "What is the VAT rate in the UAE?"),
        ("Is the Pro plan refundable?", "And the Basic plan?", "Is the Basic plan refundable?"),
        ("Who won the cup in 2018?", "Thanks. And 2022?", "Who won the cup in 2022?"),
        ("When do you open on Monday?", "How about Sunday?", "When do you open on Sunday?"),
        ("How warm is it in New York today?", "And in Oslo?", "How warm is it in Oslo today?"),
        ("How do I get from Oslo to Bergen?", "And to Bodø?", "How do I get from Oslo to Bodø?"),
        ("What is the price for 3 people?", "And for 5?", "What is the price for 5 people?"),
        ("¿Cuánto cuesta un hotel en Lima?", "¿Y en Quito?", "¿Cuánto cuesta un hotel en Quito?"),
        ("Quel temps fait-il à Lyon ?", "Et à Paris ?", "Quel temps fait-il à Paris ?"),
        ("Wie ist das Wetter in Bonn?", "Und in Köln?", "Wie ist das Wetter in Köln?"),
    ],
)
def test_a_fragment_is_followed_by_the_question_that_it_stands_for(question, fragment, meant):
    turns = chat([question, fragment])
    result = consolidate(turns)
    assert result == [*turns[:-1], user(f"{fragment} {meant}")]
    assert consolidate(result) == result


def test_fragments_in_a_row_keep_each_others_changes():
    turns = chat(["How warm is it in Oslo in May?", "And in Lima?", "And in June?"])
    assert text(consolidate(turns)[-1]) == "And in June? How warm is it in Lima in June?"


@pytest.mark.parametrize(
    "turns",
    [
        ["What does the Pro plan include?", "What about pricing?"],
        ["How warm is it in Oslo?", "And in May?"],
        ["How big is Paris?", "What about Macron?"],
        ["How warm is it in Oslo or Bergen?", "And in Lima?"],
        ["Is the Pro plan dearer than the Team plan?", "And the Basic plan?"],
        ["Is the Pro plan refundable?", "And the yearly Pro plan?"],
        ["Is the Pro plan refundable?", "And who runs the Basic plan?"],
        ["Can you cancel the Oslo trip?", "And the Lima trip?"],
        ["Why don't you book the Oslo trip?", "And the Lima trip?"],
        ["How about booking the Oslo trip?", "And the Lima trip?"],
        ["How warm is it in Oslo?", "Translate to German.", "And in Lima?"],
        ["How warm is it in Oslo?", "What about hotels?", "And in Lima?"],
    ],
)
def test_a_fragment_in_doubt_is_sent_as_it_is(turns):
    assert consolidate(chat(turns)) == chat(turns)


def test_so_is_one_after_a_tool_or_a_question_from_the_assistant():
    question, fragment = "How warm is it in Oslo?", "And in Lima?"
    looked_up = [user(question), *step("a", "12"), assistant("It is 12 degrees."), user(fragment)]
    for messages in (looked_up, chat([question, fragment], "On which day?")):
        assert consolidate(messages) == messages
