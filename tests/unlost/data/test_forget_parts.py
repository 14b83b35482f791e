"""Forgetting a message, a document, a block, and all before a date. The conversation lives on."""

import json
import random
import threading
from datetime import date, datetime, timedelta

import pytest

import unlost
from tests.unlost.data.stock import assistant, embed, rows, stored, talk, user
from tests.unlost.data.test_forget import on_disk
from unlost.cli.main import main
from unlost.data import forget_old
from unlost.data.forgotten_text import ForgottenText
from unlost.storage.database import Database

CARD = "My card number is 4111 1111 1111 1234, for the hotel."
GONE = "[forgotten]"
OLD, CUT = datetime(2020, 1, 1), date(2021, 1, 1)


def use(chat, tool, **arguments):
    """One step of a model that uses a memory tool."""
    call = {"id": f"c{len(chat.history())}", "function": {"name": tool, "arguments": json.dumps(arguments)}}
    chat.add({"role": "assistant", "content": None, "tool_calls": [{**call, "type": "function"}]})
    result = next(one for one in chat.tools() if one.name == tool)(arguments)
    chat.add({"role": "tool", "tool_call_id": call["id"], "content": result})


def handle_of(chat, text):
    return next(one.handle for one in chat.messages(limit=1000) if one.message["content"] == text)


def sound(memory, database, opened, tmp_path):
    """Every conversation can be inspected, exported, imported and gone on with. Returns the export."""
    memory.export(path := tmp_path / "export.jsonl")
    copy = opened()
    copy.import_(path)
    assert [entries for _, entries in stored(copy).values()] == [entries for _, entries in stored(memory).values()]
    for name in memory.conversations():
        assert main(["inspect", str(database), name, "--html", str(tmp_path / "map.html")]) == 0
        roles = [message["role"] for message in memory.conversation(name).context("And now?").messages]
        assert [role for role in roles if role != "system"][:1] in ([], ["user"])
    return path.read_text()


@pytest.mark.parametrize("summarizer", [None, lambda prompt: "A Visa was given." if "4111" in prompt else "Emus."])
def test_a_message_leaves_everything_that_was_made_from_it(opened, database, tmp_path, summarizer):
    settings = {"max_tokens": 500, "summarizer": summarizer, "recall_scope": "user"}
    memory, other = opened(database, **settings), opened(database, **settings)
    chat, work = other.conversation("c", user="ada"), other.conversation("work", user="ada")
    chat.blocks.define("human", "Likes emus.", shared=True)
    chat.add(user(CARD))
    use(chat, "core_memory_append", label="human", content="Pays the hotel by Visa")
    use(chat, "archival_memory_insert", content="Card 4111-1111-1111-1234. Likes sea views.")
    chat.add(assistant("Noted."))
    for turn in range(10):
        chat.add(user(f"What do emus eat in month {turn}, and how much of it, and where do they find it all?"))
        unlost.consolidate(chat.context().messages, "snowball")
        chat.add(assistant("Seeds and insects, wherever the rain has last fallen on the plain."))
    chat.fork(id="fork")
    work.add(user("Which one did I use?"))
    use(work, "conversation_search", query="card number hotel")
    work.add(assistant("I found it."))
    assert "4111" in repr(chat.context("What is my card number?").messages) and chat.archive.search("card")
    before, handle = chat.history(), handle_of(chat, CARD)

    report = memory.forget(conversation="c", message=handle)
    assert (report.messages, report.conversations, report.notes) == (1, ("c", "work", "fork"), ())
    assert chat.history()[0] == user(GONE) and chat.history()[5:] == before[5:]
    assert chat.blocks["human"] == f"Likes emus.\n{GONE}"
    for each in (chat, work, other.conversation("fork")):
        shown = repr(each.context("What is my card number?").messages)
        assert "4111" not in shown and "Visa" not in shown
        talk(each, "emus", 3)
    assert chat.search("insects") and not chat.search("hotel")
    everything = sound(memory, database, opened, tmp_path) + rows(memory)
    assert "4111 1" not in everything and "4111-" not in everything and "Visa" not in everything
    assert b"4111 1111" not in on_disk(tmp_path)


def test_the_summarizer_is_given_the_other_messages_again(opened):
    prompts = []

    def summarize(prompt):
        prompts.append(prompt)
        return "The user gave a card." if "4111" in prompt else "The user asked about birds."

    memory = opened(max_tokens=1500, tokenizer=str.split, summarizer=summarize)
    chat = memory.conversation("c")
    chat.add(user(CARD), assistant("Noted."), user("I live in Tromsø."), assistant("Nice."))
    while not prompts:
        talk(chat, "emus")
    assert "gave a card" in repr(chat.context().messages)
    memory.forget(conversation="c", message=1)
    shown = repr(chat.context().messages)
    assert "gave a card" not in shown
    assert "Tromsø" in shown
    prompts.clear()
    while not prompts:
        talk(chat, "rheas")
    assert "Tromsø" in prompts[0] and "4111" not in repr(prompts)


@pytest.mark.parametrize("how", ["message", "before"])
def test_its_notes_and_their_corrections_leave_all_of_the_users_conversations(opened, database, tmp_path, how):
    memory, other = opened(database), opened(database, max_tokens=700, recall_scope="user")
    chat, work = other.conversation("c", user="ada"), other.conversation("work", user="ada")
    chat.add(user("I am allergic to peanuts. Never mention Quokkatown."), assistant("Noted."), at=OLD)
    chat.add(user("Always answer in French."), assistant("Oui."))
    talk(chat, "emus", 18)
    chat.notes.correct(chat.notes[0], "I am allergic to cashews.")
    talk(work, "rheas")
    assert "cashews" in repr(chat.context().messages) and "Quokkatown" in repr(work.context().messages)
    memory.forget(conversation="c", **{how: 1 if how == "message" else CUT})
    for each in (chat, work):
        assert [note.text for note in each.notes] == ["Always answer in French."]
        assert "French" in (shown := repr(each.context().messages)) and "allergic" not in shown
    everything = sound(memory, database, opened, tmp_path) + rows(memory) + (tmp_path / "map.html").read_text()
    assert "allergic" not in everything and "Quokkatown" not in everything


def test_work_under_way_does_not_store_it_again(opened, database):
    def summarize(prompt):
        eraser.forget(conversation="c", message=1)
        return prompt

    eraser, chat = opened(database), opened(database, max_tokens=300, summarizer=summarize).conversation("c")
    chat.add(user(CARD), assistant("Noted."), *[user("emus " * 12), assistant("rheas " * 12)] * 12)
    chat.context(f"Was it {CARD}")
    chat.add(assistant("A reply that was under way."))
    assert "4111 1" not in rows(eraser)


def test_indexing_under_way_does_not_store_it_again(opened, database, monkeypatch):
    memory, write = opened(database), Database.write
    memory.conversation("c").add(user(CARD), assistant("Noted."))

    def forget_first(self, body):
        monkeypatch.undo()
        memory.forget(conversation="c", message=1)
        return write(self, body)

    monkeypatch.setattr(Database, "write", forget_first)
    assert memory.conversation("c").search("noted") and "4111 1" not in rows(memory)


def test_only_its_own_vectors_go(opened, tmp_path):
    pytest.importorskip("qdrant_client")
    embedded = []
    memory = opened(tmp_path / "m.db", embedder=lambda texts: embedded.extend(texts) or embed(texts))
    chat = memory.conversation("c")
    chat.add(user(CARD), assistant("Noted."), user("Emus run."))
    assert chat.search("card")[0].text == CARD
    assert not memory.forget(conversation="c", message=1).notes
    embedded.clear()
    assert {hit.text for hit in chat.search(CARD)} <= {"Noted.", "Emus run."}
    assert embedded == [CARD]


def test_copies_on_branches_and_forks_go_and_other_messages_are_named(opened):
    memory = opened()
    chat = memory.conversation("c")
    chat.blocks["policy"] = "Test with 4111111111111234."
    chat.add(user("Hi"), assistant("Hello"))
    fork = chat.fork(id="fork")
    fork.add(user(CARD), assistant("I have 4111111111111234."))
    fork.merge()
    chat.sync([user("Hi there"), assistant("Hello"), user(CARD), assistant("Fine.")])
    block, others = memory.forget(conversation="c", message=handle_of(chat, CARD)).notes
    assert "'policy'" in block and chat.blocks["policy"] == "Test with 4111111111111234."
    assert "5 in 'c', 5 in 'fork'" in others and "4111" not in others
    assert CARD not in repr([chat.history(branches=True)])


def test_a_forgotten_call_keeps_its_result_valid(opened):
    memory = opened()
    chat = memory.conversation("c")
    call = {"id": "1", "type": "function", "function": {"name": "pay", "arguments": '{"card": "4111"}'}}
    chat.add(user("Pay."), {"role": "assistant", "content": None, "tool_calls": [call]})
    chat.add({"role": "tool", "tool_call_id": "1", "content": "Paid by 4111"}, assistant("Done."))
    assert memory.forget(conversation="c", message=[2, 3]).messages == 2
    _, asked, answered, _ = chat.context().messages
    assert asked["tool_calls"] == [{**call, "function": {"name": "pay", "arguments": "{}"}}]
    assert answered == {"role": "tool", "tool_call_id": "1", "content": GONE}


@pytest.mark.parametrize("how", ["message", "before"])
def test_a_checkpointer_does_not_bring_it_back(opened, how):
    agents = pytest.importorskip("langchain.agents.middleware") and pytest.importorskip("langchain.agents")
    from langgraph.checkpoint.memory import InMemorySaver

    from langchain_unlost import MemoryMiddleware
    from tests.langchain_unlost.fakes import RecordingModel

    memory, model = opened(), RecordingModel()
    agent = agents.create_agent(model, middleware=[MemoryMiddleware(memory)], checkpointer=InMemorySaver())
    for text in (CARD, "Emus?", "Rheas?", "Kiwis?"):
        if text == "Rheas?":
            first, _, second, _ = memory.conversation("c").messages()
            memory.forget(conversation="c", **{how: first.handle if how == "message" else second.at})
        agent.invoke({"messages": [user(text)]}, {"configurable": {"thread_id": "c"}})
    assert "4111 1" not in model.shown + rows(memory) and "Emus?" in model.shown
    assert len(memory.conversation("c").history(branches=True)) == (8 if how == "message" else 6)


def test_a_document_goes_with_its_versions_and_the_results_that_showed_it(opened, database, tmp_path):
    memory = opened(database)
    chat = memory.conversation("c", user="ada")
    for text in ("An early quokka will of mine.", "The quokka inherits the house and the boat."):
        chat.archive.add(text, name="will")
    chat.archive.add("A wombat digs.", name="digging")
    chat.add(user("Who inherits?"))
    use(chat, "archival_memory_search", query="inherits")
    chat.add(assistant("An animal."))
    memory.forget(user="ada", document="will")
    assert chat.archive.names() == ["digging"] and chat.archive.search("wombat")
    assert "quokka" not in sound(memory, database, opened, tmp_path) + rows(memory)


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("keep", [False, True])
def test_a_block_goes_with_its_history(opened, database, tmp_path, shared, keep):
    memory = opened(database)
    chat = opened(database).conversation("c", user="ada")
    chat.blocks.define("human", "Ada.", shared=shared)
    chat.add(user("Remember my pet."))
    use(chat, "core_memory_append", label="human", content="Has a quokka.")
    chat.context()
    chat.add(assistant("Done."))
    chat.blocks["human"] = "Ada. Likes tea."
    memory.forget(conversation="c", block="human", keep_current=keep)
    assert (
        [text for _, text in chat.blocks.history("human")] == list(chat.blocks.values()) == ["Ada. Likes tea."] * keep
    )
    assert "quokka" not in sound(memory, database, opened, tmp_path) + rows(memory)


def test_all_before_a_date_goes_and_a_turn_across_it_stays_valid(opened, database, tmp_path):
    memory = opened(database, max_tokens=400)
    for name in ("old", "long"):
        chat = memory.conversation(name, user="ada")
        chat.add({"role": "system", "content": "Be brief."}, at=OLD)
        for turn in range(12):
            chat.add(user(f"Tell me fact {turn} about the quokka, with all the detail that you have."), at=OLD)
            chat.context()
            chat.add(assistant(f"The quokka weighs {turn} grams, give or take a little."), at=OLD)
    chat.add(user("And the quokka's tail?"), at=OLD)
    chat.add(assistant("It is short."))
    talk(chat, "emus", 2)
    memory.conversation("empty", user="ada")
    memory.conversation("bobs", user="bob").add(user("A dingo."), at=OLD)
    memory.export(backup := tmp_path / "backup.jsonl", conversation="long")

    report = memory.forget(user="ada", before=CUT)
    assert (report.conversations, report.messages) == (("old", "long"), 50)
    assert memory.conversations() == ["long", "empty", "bobs"]
    assert [message["content"] for message in chat.history()[:3]] == ["Be brief.", GONE, "It is short."]
    assert memory.import_(backup).messages == 0
    assert "quokka" not in sound(memory, database, opened, tmp_path) + rows(memory)
    assert memory.forget(before=CUT).conversations == ("bobs",)


def test_old_lines_of_blocks_and_old_documents_expire_and_the_apps_own_stay(opened):
    memory = opened()
    chat = memory.conversation("c", user="ada")
    chat.blocks.define("persona", "A butler.", read_only=True)
    chat.blocks.define("human", "Has a quokka.", shared=True)
    chat.blocks["plan"] = "See a quokka."
    chat.archive.add("A quokka hops.", name="old")
    chat.handoff("booking", "A quokka tour.")
    chat.add(user("Hi"))
    chat.blocks.append("human", "Likes tea.")
    chat.archive.add("An emu runs.", name="new")
    memory.forget(before=chat.messages()[0].at)
    assert dict(chat.blocks) == {"human": "Likes tea.", "persona": "A butler.", "plan": ""}
    assert chat.archive.names() == ["new"] and "quokka" not in rows(memory)


def test_others_write_between_the_steps_of_one_pass(opened, tmp_path, monkeypatch):
    memory, seen = opened(tmp_path / "m.db"), []
    for number in range(30):
        memory.conversation(f"old{number}").add(user("quokka"), at=OLD)

    def pause(seconds):
        (writer := threading.Thread(target=memory.conversation("old29").add, args=[user("I am back.")])).start()
        writer.join()
        seen.append(len(memory.conversations()))

    monkeypatch.setattr(forget_old, "_SECONDS_AT_ONCE", 0)
    monkeypatch.setattr(forget_old.time, "sleep", pause)
    assert memory.forget(before=CUT).messages == 30
    assert seen[:29] == list(range(29, 0, -1)) and memory.conversations() == ["old29"]
    assert b"quokka" not in on_disk(tmp_path)


@pytest.mark.parametrize("seed", range(6))
def test_any_mix_of_edits_forks_and_erasures_keeps_the_rest_and_loses_the_forgotten(opened, tmp_path, seed):
    memory, chance = opened(database := tmp_path / "m.db", max_tokens=250), random.Random(seed)
    chats, secrets, day = [memory.conversation("c", user="ada")], [], OLD
    for step in range(45):
        chat, roll, day = chance.choice(chats), chance.random(), day + timedelta(1)
        said = [one for one in chat.messages(limit=1000) if "zq" in one.message["content"]]
        if roll < 0.06:
            chats.append(chat.fork(2 * chance.randint(0, len(chat.history()) // 2)))
        elif roll < 0.12 and said:
            chat.sync(chat.history()[:-2])
        elif roll < 0.15:
            chat.handoff(f"step {step}")
        elif roll < 0.27 and said:
            doomed, before = chance.choice(said), chat.history()
            secrets.append(doomed.message["content"].split()[0])
            memory.forget(conversation=chat.id, message=doomed.handle)
            assert chat.history() == [user(GONE) if message == doomed.message else message for message in before]
        elif roll < 0.31 and said:
            cut = said[len(said) // 2].at
            kept = [one for one in chat.messages(limit=1000) if one.at >= cut]
            secrets += [one.message["content"].split()[0] for one in said if one.at < cut]
            memory.forget(before=cut)
            assert chat.messages(limit=1000) == kept
        else:
            chat.add(user(f"zq{step}x is my word, and I must ask you to remember it for me always."), at=day)
            chat.context()
            chat.add(assistant("I will keep that in mind for as long as we go on talking here."), at=day)
    everything = sound(memory, database, opened, tmp_path) + rows(memory)
    assert secrets and not [secret for secret in secrets if secret in everything]


@pytest.mark.parametrize(
    ("forgotten", "text", "left"),
    [
        (CARD, "Card: 4111-1111-1111-1234; tea", f"Card: {GONE}; tea"),
        ("Write to ada@example.org today", "Mail ADA@example.org.", f"Mail {GONE}."),
        ("我的卡号是4111111111111234请记住", "用户卡号4111111111111234。", f"用户卡号{GONE}。"),
        ("I was told I have type two diabetes.", "I have type two diabetes; likes tea", f"{GONE}; likes tea"),
        ("And so it is that we moved in 2019.", "And so it is since 2019.", "And so it is since 2019."),
    ],
)
def test_a_quotation_is_found_however_it_is_spelled(forgotten, text, left):
    assert ForgottenText([forgotten]).redact(text) == left


@pytest.mark.parametrize(
    ("names", "match"),
    [
        ({"message": 1}, "its conversation and its handle"),
        ({"conversation": "c", "message": []}, "its conversation and its handle"),
        ({"conversation": "c", "message": [1, 99]}, "has the handle 99"),
        ({"conversation": "c", "message": "1"}, "has the handle '1'"),
        ({"conversation": "c", "user": "bob", "message": 1}, "of the user 'bob'"),
        ({"conversation": "c", "message": 1, "before": CUT}, "not several"),
        ({"conversation": "c", "keep_current": True}, "Name the block"),
        ({"document": "will"}, "Whose document"),
        ({"user": "ada", "block": "humen"}, "no block 'humen'"),
        ({"before": "yesterday"}, "Pass a datetime or a date"),
    ],
)
def test_a_slip_erases_nothing(opened, names, match):
    memory = opened()
    memory.conversation("c", user="ada").add(user(CARD))
    before = stored(memory)
    with pytest.raises(unlost.ConfigurationError, match=match):
        memory.forget(**names)
    assert stored(memory) == before


@pytest.mark.parametrize(
    ("flags", "asks", "says"),
    [
        ("--conversation c --message 2", "Erase message 2 of 'c' from", "Erased 1 message in 1 conversation"),
        ("--user ada --document will", "the document 'will' of the user 'ada'", "Erased the document 'will'."),
        ("--conversation c --block b --keep-current", "the earlier versions of the block 'b'", "Erased the earlier"),
        ("--before 2021-01-01", "of all users (1 message in 1 conversation)", "Erased 1 message"),
    ],
)
def test_the_command_asks_and_erases_each_part(opened, tmp_path, capsys, monkeypatch, flags, asks, says):
    memory, questions = opened(tmp_path / "m.db"), []
    chat = memory.conversation("c", user="ada")
    chat.blocks["b"] = "secret-block"
    chat.add(user("secret-message secret-before"), at=OLD)
    chat.blocks["b"] = "kept"
    chat.archive.add("secret-document", name="will")
    monkeypatch.setattr("builtins.input", lambda question: questions.append(question) or "y")
    assert main(["forget", str(tmp_path / "m.db"), *flags.split()]) == 0
    assert asks in questions[0] and says in capsys.readouterr().out
    part = next(name for name in ("message", "document", "block", "before") if f"--{name}" in flags)
    assert f"secret-{part}" not in rows(memory) and chat.blocks["b"] == "kept"
