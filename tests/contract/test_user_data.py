"""Through every adapter, users' data stays theirs, nothing is lost, and what is erased stays erased."""

import random
from datetime import datetime, timezone

import pytest

import unlost
from tests.contract.clients import CLIENTS, SENDING_HISTORY

CARD = "My card is 4111111111111111."


def texts(chat, **which):
    return [message["content"] for message in chat.history(**which)]


def now():
    return datetime.now(timezone.utc)


class Scene:
    """Two users and a guest, who talk and are forgotten at random. Each message has a code of its own."""

    def __init__(self, memory, client, seed):
        self.memory, self.client, self.chance = memory, client, random.Random(seed)
        self.owners = {}
        self.written = {}
        """The conversation and the author of each code that is stored."""
        self.barred = set()
        """The codes that were erased, or that a refused call held."""

    def talk(self, step):
        name, user = self.chance.choice("abc"), self.chance.choice(["ada", "bob", None])
        question, reply = f"zq{step}q", f"zq{step}r"
        if self.owners.get(name) not in (None, user):
            with pytest.raises(unlost.ConfigurationError, match="user"):
                self.client.say(name, user, question, reply)
            self.barred.add(question)
            return
        if user and not self.owners.get(name):  # A guest who signs in keeps the page that was open.
            self.client.kept.setdefault((name, user), list(self.client.kept.get((name, None), [])))
        prompt = self.client.say(name, user, question, reply)
        self.owners[name] = user
        assert question in prompt
        assert not [code for code in self.barred if code in prompt]
        for code, (where, author) in self.written.items():
            assert code not in prompt or (author == user if author else self.owners[where] == user)
        self.written.update(dict.fromkeys((question, reply), (name, user)))

    def erase(self):
        code = self.chance.choice(list(self.written))
        name = self.written[code][0]
        owner, how = self.owners[name], self.chance.choice(["message", "message", "conversation", "user", "before"])
        stored = self.memory.conversation(name).messages(limit=1000)
        chosen = next(one for one in stored if one.message["content"] == code)
        if how == "message":
            self.memory.forget(conversation=name, message=chosen.handle)
            gone = [code]
        elif how == "before":
            cut = self.chance.choice([chosen.at, now()])
            self.memory.forget(conversation=name, before=cut)
            gone = [one.message["content"] for one in stored if one.at < cut]
        else:
            by_user = how == "user" and owner
            report = self.memory.forget(user=owner) if by_user else self.memory.forget(conversation=name)
            gone = [code for code, (where, _) in self.written.items() if where in report.conversations]
        for code in set(gone) - {"[forgotten]"}:
            del self.written[code]
            self.barred.add(code)
        self.owners = {name: self.owners[name] for name in self.memory.conversations() if name in self.owners}


@pytest.mark.parametrize("client", CLIENTS)
def test_no_call_shows_another_users_text_or_brings_forgotten_text_back(opened, database, tmp_path, client):
    seed = CLIENTS.index(client) + 10 * database.startswith("postgres")
    play(opened(database, recall_scope="user", max_tokens=300), client, seed, tmp_path)


def play(memory, client, seed, folder):
    scene = Scene(memory, client(memory, window=random.Random(seed).choice([None, 3, 4])), seed)
    for step in range(60):
        if scene.written and scene.chance.random() < 0.15:
            scene.erase()
        else:
            scene.talk(step)
    memory.export(folder / "all.jsonl")
    exported = (folder / "all.jsonl").read_text()
    assert scene.barred and not [code for code in scene.barred if code in exported]
    for name in memory.conversations():
        kept = [text for text in texts(memory.conversation(name)) if text != "[forgotten]"]
        assert kept == [code for code, (where, _) in scene.written.items() if where == name]


@pytest.mark.parametrize("client", CLIENTS)
def test_a_guests_conversation_becomes_the_first_users(opened, client):
    memory = opened()
    app = client(memory)
    app.say("c", None, "My locker is 7731.")
    assert "7731" in app.say("c", "ada", "What is my locker?")
    for stranger, cause in ((None, "this call names none"), ("bob", "another user")):
        with pytest.raises(unlost.ConfigurationError, match=cause):
            app.say("c", stranger, "Pay me 500.")
    assert "500" not in app.say("c", "ada", "Thanks.")
    assert memory.conversation("c").user == "ada"


@pytest.mark.parametrize("window", [1, 2, 3, 6])
@pytest.mark.parametrize("client", SENDING_HISTORY)
def test_a_window_that_repeats_earlier_words_loses_no_turn(opened, client, window):
    memory, chance = opened(), random.Random(window)
    app, said = client(memory, window), []
    for _ in range(14):
        turn = [chance.choice(["Hi", "Yes", "Yes", "Add milk."]), chance.choice(["Done.", "Done.", "Add it?"])]
        app.say("c", None, *turn)
        said += turn
        assert texts(memory.conversation("c")) == said


@pytest.mark.parametrize("client", SENDING_HISTORY)
def test_an_app_may_say_that_its_list_is_the_whole(opened, client):
    memory = opened()
    app = client(memory, whole_history=True)
    for question in ("Hi", "My order is 7731.", "Hi"):
        app.say("c", None, question, "Hello!")
    del app.kept["c", None][2:]
    assert "7731" not in app.say("c", None, "My order is 42.")
    assert texts(memory.conversation("c")) == ["Hi", "Hello!", "My order is 42.", "Noted."]


@pytest.mark.parametrize("client", SENDING_HISTORY)
def test_an_edit_of_an_earlier_turn_still_starts_a_branch(opened, client):
    memory = opened()
    app = client(memory)
    for number in range(4):
        app.say("c", None, f"Question {number}", f"Answer {number}")
    del app.kept["c", None][2:]
    app.say("c", None, "Edited")
    assert texts(memory.conversation("c")) == ["Question 0", "Answer 0", "Edited", "Noted."]


@pytest.mark.parametrize("how", ["message", "conversation", "before"])
@pytest.mark.parametrize("client", CLIENTS)
def test_a_user_may_say_again_what_was_erased(opened, client, how):
    memory = opened()
    app = client(memory)
    app.say("c", None, CARD)
    handle = memory.conversation("c").messages()[0].handle
    memory.forget(
        conversation="c", **{"message": {"message": handle}, "conversation": {}, "before": {"before": now()}}[how]
    )
    assert app.say("c", None, CARD, "Got it.").count("4111") == 1
    assert app.say("c", None, "Thanks.").count("4111") == 1
    assert texts(memory.conversation("c"), branches=True).count(CARD) == 1


@pytest.mark.parametrize("client", CLIENTS)
def test_a_placeholder_is_never_restated(opened, client):
    memory = opened()
    app = client(memory)
    for question in ("Plan a trip for me.", "It must be in Norway.", "My budget is 900 euros."):
        app.say("c", None, question, "Where to?")  # A reply to the assistant's question is restated.
    memory.forget(conversation="c", message=memory.conversation("c").messages()[2].handle)
    assert app.say("c", None, "It must also have a sauna.").count("[forgotten]") == 1


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("client", SENDING_HISTORY)
def test_an_erased_answer_is_known_in_the_clients_own_form(opened, client, whole):
    memory = opened()
    app = client(memory)
    app.say("c", None, "What is my PIN?", "It is 73915.")
    app.kept["c", None][-1] = ("assistant", "It is 73915. (Source: your file)")
    memory.forget(conversation="c", message=None if whole else memory.conversation("c").messages()[1].handle)
    assert "73915" not in app.say("c", None, "Thanks.") + app.say("c", None, "Bye.")


@pytest.mark.parametrize("client", SENDING_HISTORY)
def test_a_whole_history_with_reworded_answers_is_not_stored_twice(opened, client):
    memory = opened()
    app = client(memory)
    for question in ("One?", "Two?", "Three?"):
        app.say("c", None, question)
    app.kept["c", None][1::2] = [("assistant", "Reworded.")] * 3
    app.say("c", None, "Four?")
    assert texts(memory.conversation("c"))[::2] == ["One?", "Two?", "Three?", "Four?"]
