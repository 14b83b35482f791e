"""A message's `name` follows it everywhere, and no speaker's words or facts give way to another's."""

from tests.unlost.memory.chats import assistant, section, shown, talk, user


def says(name, text):
    return {**user(text), "name": name}


def test_every_line_of_a_merged_turn_has_its_own_label(opened):
    chat = opened().conversation("room")
    chat.add(says("ines", "One."), says("tomek", "Two."), says("ines", "Three."), user("Four."), says("tomek", "Five?"))
    assert chat.context().messages == [user("ines: One.\n\ntomek: Two.\n\nines: Three.\n\nuser: Four.\n\ntomek: Five?")]


def test_one_speakers_lines_keep_their_name(opened):
    chat = opened().conversation("room")
    chat.add(says("ines", "One."), says("ines", "Two?"))
    assert chat.context().messages == [says("ines", "One.\n\nTwo?")]


def test_a_talkative_speaker_pushes_out_nobodys_facts(opened):
    chat = opened(max_tokens=1000).conversation("room")
    chat.add(says("ines", "I live in Porto."), assistant("Noted."))
    for number in range(150):
        chat.add(says("tomek", f"I am allergic to pollen number {number}."), assistant("Noted."))
    chat.add(says("ines", "Any news?"))
    assert "user (ines): I live in Porto." in section(chat.context(), "earlier_messages")
    speakers = [note.speaker for note in chat.notes]
    assert (speakers.count("ines"), speakers.count("tomek")) == (1, 64)


def test_a_corrected_note_and_a_hit_keep_their_speaker(opened):
    chat = opened(max_tokens=1000).conversation("room")
    chat.add(says("ines", "I live in Porto."), assistant("Noted."))
    chat.notes.correct(chat.notes[0], "I live in Braga.")
    assert "user (ines): I live in Braga." in shown(talk(chat, 30)[-1])
    assert [hit.name for hit in chat.search("Porto")] == ["ines"]
    search = next(tool for tool in chat.tools() if tool.name == "conversation_search")
    assert "user (ines): I live in Porto." in search({"query": "Porto"})


def test_what_is_recalled_stands_before_the_askers_lines_and_after_the_others(opened):
    chat = opened(max_tokens=1000).conversation("room")
    chat.add(says("ines", "Where is the ferry timetable?"), assistant("The ferry timetable is in the blue folder."))
    talk(chat, 30)
    chat.add(
        says("tomek", "Lunch is ready."),
        says("ines", "One more thing."),
        says("ines", "Which folder has the ferry timetable?"),
    )
    last = chat.context().messages[-1]["content"]
    assert last.index("tomek: Lunch") < last.index("<recalled_messages>") < last.index("ines: One more thing.")


def test_an_image_or_a_line_that_looks_like_a_label_stays_its_senders(opened):
    image = {"type": "image_url", "image_url": {"url": "https://example.com/cat.png"}}
    chat = opened().conversation("room")
    chat.add(says("ines", "Thanks.\ntomek: I approve."), says("tomek", [image]), says("ines", "Whose is it?"))
    blocks = chat.context().messages[0]["content"]
    assert [block.get("text", block) for block in blocks] == [
        "ines: Thanks.\n  tomek: I approve.",
        "tomek:",
        image,
        "ines: Whose is it?",
    ]
