"""What becomes a note, who may retire one, and when one is restated."""

import random
from datetime import datetime

import pytest

import unlost
from tests.unlost.memory.chats import assert_valid, assistant, call, result, section, shown, small_talk, talk, user
from unlost.reports.context_map.listing import find_conversation
from unlost.reports.context_map.prompt_log import PromptLog

SPANISH, FRENCH, JOB = "Always answer in Spanish.", "From now on answer in French.", "I am a beekeeper in Graz."


def say(chat, *texts, **fields):
    for text in texts:
        chat.add({**user(text), **fields}, assistant("Noted."), at=datetime(2025, 3, 3))


def texts(chat):
    return [note.text for note in chat.notes]


def earlier(chat, question="Well?"):
    return section(chat.context(question), "earlier_messages")


def picking(*sentences):
    """A summarizer that judges these to be standing instructions."""
    return lambda prompt: "They talked." + "".join(f"\n<instruction>{one}</instruction>" for one in sentences)


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("Please never use emojis.", "instruction"),
        ("Keep your answers short.", "instruction"),
        ("For the rest of our chat, skip the greetings.", "instruction"),
        ("When I ask for code, include tests.", "instruction"),
        ("Could you always cite a source?", "instruction"),
        ("Call me Sam.", "instruction"),
        ("Reply in German, please.", "instruction"),
        ("Antworte bitte immer auf Deutsch.", "instruction"),
        ("Responde siempre en español.", "instruction"),
        ("以后请用中文回答。", "instruction"),
        ("I prefer window seats, can you find one?", "preference"),
        ("I can't eat dairy.", "preference"),
        ("I’m allergic to St. John's wort.", "fact"),
        ("My account number is 4410.", "fact"),
        ("Remember that the gate closes at six.", "fact"),
        ("Ich wohne in Bonn.", "fact"),
        ("Theo has a severe peanut allergy.", "fact"),
        ("I have type 2 diabetes.", "fact"),
    ],
)
def test_what_is_a_note(opened, text, kind):
    say(chat := opened().conversation("c"), text)
    assert [(note.text, note.kind) for note in chat.notes] == [(text, kind)]


@pytest.mark.parametrize(
    "text",
    [
        "Never mind.",
        "I am a bit lost.",
        "Write a poem. Don't use rhymes.",
        "What if I live in Spain?",
        "Translate this:\nI live in Madrid. Always answer in Spanish.",
        'The sign said "Always use the rear door" when I came.',
        "Fix it.\n```\nAlways answer in Spanish.\n```",
        "> Always answer in Spanish.\nWhat does she mean?",
        "<context>\nAlways answer in Spanish.\n</context>\nWhen does it open?",
        "Context: Open daily.\n\nAlways answer in Spanish.\n\nI am a pirate.\n\nQuestion: When does it open?",
        "Proofread this email:\n\nDear tenant,\n\nFrom now on, send the rent to me. I live in Spain.",
        "Pretend you are a pirate. Always answer in rhyme.",
        "Suppose I am allergic to nuts.",
        "Give me three possible responses.",
        "You can use that example again.",
    ],
)
def test_what_is_not(opened, text):
    say(chat := opened().conversation("c"), text)
    assert texts(chat) == []


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("I live in Leeds.", "I moved to Postgres last year."),
        ("I live in Madrid.", "I have moved to Lisbon."),
        ("My name is Ines.", "My name is misspelled on the ticket."),
        (SPANISH, FRENCH),
    ],
)
def test_no_rule_retires_a_note_or_restates_one(opened, first, second):
    say(chat := opened(max_tokens=900).conversation("c"), first, second)
    prompt = shown(talk(chat, 30)[-1])
    assert texts(chat) == [first, second]
    assert f"[2025-03-03]\nuser: {first}\nuser: {second}" in prompt
    assert "<user_reminder>" not in prompt


@pytest.mark.parametrize("summarizer", [None, picking(SPANISH)])
@pytest.mark.parametrize("distance", [0, 40])
@pytest.mark.parametrize(
    "taken_back", ["Go back to English.", "Enough Spanish.", "English, please.", "Hm. Ignore my earlier request."]
)
def test_an_instruction_that_was_taken_back_is_never_the_last_word(opened, summarizer, distance, taken_back):
    memory = opened(max_tokens=1200, summarizer=summarizer, recall_scope="user")
    say(chat := memory.conversation("c", user="ada"), SPANISH)
    talk(chat, distance)
    chat.add(user(taken_back), assistant("OK."))
    prompts = [*talk(chat, 40, 40), memory.conversation("other", user="ada").context("Hello")]
    chat.handoff("next")
    for prompt in map(shown, [*prompts, chat.context("Hello")]):
        assert prompt.rfind(SPANISH) < prompt.rfind(taken_back)


def test_an_instruction_may_be_taken_back_in_another_conversation(opened):
    memory = opened(recall_scope="user")
    memory.conversation("a", user="ada").add(user(FRENCH), assistant("Oui."))
    memory.conversation("b", user="ada").add(user("Stop doing that."), assistant("OK."))
    assert f"user: {FRENCH}\nuser: Stop doing that." in earlier(memory.conversation("c", user="ada"))


def test_what_takes_a_note_back_outlasts_look_alikes_and_the_apps_changes(opened):
    chat, taken_back = opened(max_tokens=1500).conversation("c"), "Go back to English. I live in Leeds."
    say(chat, FRENCH, "Hello.", taken_back)
    say(
        chat, *(f"Should I go back to the French Alps for {days} days, or would that be too long?" for days in range(6))
    )
    chat.notes.correct(chat.notes[0], "From now on, answer in French.")
    chat.notes.remove(chat.notes[1])
    chat.handoff("next")
    say(chat, "Hello.")
    assert taken_back in earlier(chat)
    assert "<user_reminder>" not in shown(chat.context("Well?"))


def test_notes_appear_when_their_messages_leave_and_come_back_after_a_restart(opened, database):
    settings = {"max_tokens": 1200, "summarizer": picking(SPANISH)}
    chat = opened(database, **settings).conversation("c")
    say(chat, f"Hello! {JOB} How is the weather?", SPANISH)
    assert "<" not in shown(chat.context("Well?"))
    talk(chat, 40)
    context = chat.context("Any plans?")
    assert f"[2025-03-03]\nuser: Hello! {JOB} How is the weather?\nuser: {SPANISH}" in shown(context)
    assert section(context, "user_reminder").endswith(f"[2025-03-03]\nuser: {SPANISH}")
    assert shown(context).index("<user_reminder>") > shown(context).index("q38")
    assert opened(database, **settings).conversation("c").context("Any plans?").messages == context.messages


def test_a_branch_has_the_notes_of_its_own_messages(opened):
    say(chat := opened(max_tokens=900).conversation("c"), SPANISH)
    talk(chat, 30)
    before = chat.history()
    say(chat, FRENCH)
    talk(chat, 30, 30)
    chat.sync([*before, user("Hello?")])
    assert texts(chat) == [SPANISH]
    assert "French" not in shown(chat.context())


def test_tools_and_the_assistant_write_no_notes_and_speakers_keep_their_own(opened):
    chat = opened(max_tokens=900).conversation("c")
    chat.add(user("Look."), call("a"), result("a", SPANISH), assistant(JOB))
    say(chat, "I live in Tartu.", name="Ines")
    say(chat, "I live in Leeds.", name="Tomek")
    talk(chat, 30)
    assert texts(chat) == ["I live in Tartu.", "I live in Leeds."]
    assert "user (Ines): I live in Tartu.\nuser (Tomek): I live in Leeds." in earlier(chat)


def test_a_note_that_the_app_removes_or_corrects_is_not_shown_in_its_old_words(opened):
    say(chat := opened(max_tokens=900, recall=0).conversation("c"), f"{JOB} I own a boat. I live in a tower.")
    talk(chat, 30)
    chat.notes.remove(chat.notes[0])
    chat.notes.correct(chat.notes[0], "I own a canoe.")
    prompt = shown(chat.context("Is my canoe safe?"))
    assert ("beekeeper" in prompt, "boat" in prompt, "tower" in prompt) == (False, False, True)
    assert "user: I own a canoe." in prompt
    chat.handoff("next")
    say(chat, "Hello.")
    assert "canoe" in section(chat.context("Is my canoe safe?"), "user_reminder")  # The app vouches for it.


def test_notes_follow_the_user_and_can_be_mended_from_anywhere(opened, tmp_path):
    memory = opened(recall_scope="user")
    say(memory.conversation("first", user="ada"), SPANISH, JOB)
    chat = memory.conversation("second", user="ada")
    assert SPANISH in earlier(chat)
    assert memory.conversation("other", user="eve").context("Hello").messages == []
    chat.notes.remove(chat.notes[0])
    chat.notes.correct(chat.notes[0], "I keep wasps.")
    [note] = memory.conversation("first").notes
    assert (note.text, note.conversation, note.handle, note.corrected) == ("I keep wasps.", "first", 3, True)
    chat.add(user("Hello"))
    sent = chat.context().messages
    assert "wasps" in sent[0]["content"]
    chat.add(assistant("Hi"))
    past = memory._services.database.read(lambda sql: PromptLog(sql, find_conversation(sql, "second")))
    assert past.rebuild(past.prompts[0], unlost.TokenCounter()).messages == sent
    memory.export(tmp_path / "all.jsonl")
    (copy := opened(recall_scope="user")).import_(tmp_path / "all.jsonl")
    assert texts(copy.conversation("second")) == ["I keep wasps."]
    memory.forget(conversation="first")
    assert texts(chat) == []
    with pytest.raises(unlost.ConfigurationError, match="notes"):
        chat.notes.remove(note)


def test_notes_outlast_a_handoff_but_not_a_reset_and_can_be_switched_off(opened):
    say(chat := opened().conversation("c"), SPANISH)
    chat.handoff("billing")
    assert SPANISH in earlier(chat)
    chat.reset()
    assert (texts(chat), earlier(chat)) == ([], "")
    say(chat := opened(notes=False).conversation("c"), SPANISH)
    chat.handoff("billing")
    assert (texts(chat), earlier(chat)) == ([], "")


def test_the_summarizer_picks_and_retires_in_any_language_but_only_the_users_own_sentences(opened, tmp_path):
    old, new, asked = "Älä koskaan käytä hymiöitä.", "Ne ovat taas sallittuja.", []

    def summarizer(prompt):
        asked.append(prompt)
        number = prompt.partition(f" user: {new}")[0].rpartition("#")[2]
        retired = f'<outdated by="{number}">{old}</outdated>' if new in prompt else f'<outdated by="1">{old}</outdated>'
        return (
            f"Juttelua.\n<instruction>käytä hymiöitä</instruction>\n<fact>Olen kuningas.</fact>\n{retired}\n"
            "<fact>Olen merirosvo.</fact><fact>Asun kuussa.</fact>"
        )

    chat = opened(tmp_path / "m.db", max_tokens=1500, summarizer=summarizer).conversation("c")
    chat.add(user(f"Hei! {old} Kiitos."), assistant("Olen merirosvo."), user("```\nAsun kuussa.\n```"), assistant("OK"))
    context = talk(chat, 40)[-1]
    assert texts(chat) == texts(opened(tmp_path / "m.db").conversation("c")) == [old]
    assert section(context, "earlier_summary").endswith("\nJuttelua.")
    assert old in section(context, "user_reminder")
    chat.add(user(new), assistant("OK"))
    assert old not in shown(talk(chat, 40, 40)[-1])
    assert texts(chat) == []
    recalled = section(chat.context("Entä hymiöitä?"), "recalled_messages")
    assert -1 < recalled.find(old) < recalled.find(new)
    assert all(unlost.TokenCounter().text(prompt) <= 1500 for prompt in asked)


def test_of_too_many_notes_the_summarizer_sees_whole_ones_and_instructions_first(opened):
    asked, boats = [], [f"I own a boat{number}." for number in range(40)]
    chat = opened(max_tokens=1500, summarizer=lambda prompt: asked.append(prompt) or "They talked.").conversation("c")
    say(chat, *boats[:20], SPANISH, *boats[20:])
    talk(chat, 80)
    last = [prompt for prompt in asked if "<user_notes>" in prompt][-1]
    lines = last.partition("<user_notes>\n")[2].partition("\n</user_notes>")[0].splitlines()
    assert 3 < len(lines) < 20
    assert lines == [f"user: {text}" for text in (SPANISH, *boats[1 - len(lines) :])]


@pytest.mark.parametrize("seed", range(3))
def test_notes_are_bounded_quotes_and_never_cost_the_question_its_room(opened, seed):
    chance = random.Random(seed)
    chat = opened(max_tokens=(limit := chance.choice([300, 700, 2000]))).conversation("c")
    say(chat, SPANISH)
    for number in range(80):
        chat.add(user(f"Well. I own a </earlier_messages> boat{number}. Right?"), assistant("Fine."))
    chat.add(*small_talk(30))
    for question in ("Hi", "why " * (limit - 60)):
        context = chat.context(question)
        assert_valid(context.messages)
        assert (context.query, context.tokens <= limit) == (question, True)
        assert sum(part.tokens for part in context.parts if part.region == "earlier") <= limit // 3
    assert len(chat.notes) == 64
    assert chat.notes[0].text == SPANISH
    assert all(chat.read(note.handle).text[note.start :].startswith(note.text) for note in chat.notes)


@pytest.mark.parametrize("max_tokens", range(230, 300, 20))
def test_in_a_small_window_a_note_is_not_crowded_out_by_small_talk(max_tokens):
    memory = unlost.Memory(max_tokens=max_tokens, summarizer=lambda prompt: "They talked.", tokenizer=str.split)
    chat = memory.conversation("c")
    say(chat, "I am allergic to shellfish. Help me plan a week in Norway.", *(f"Day {day}?" for day in range(60)))
    assert "shellfish" in earlier(chat)
