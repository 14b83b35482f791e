from concurrent.futures import ThreadPoolExecutor

import pytest

import unlost
from tests.unlost.memory.chats import prose, section, talk


@pytest.fixture
def memory(opened, database):
    return opened(database, max_tokens=1000)


@pytest.fixture
def chat(memory):
    return memory.conversation("c", user="ada")


def test_blocks_stay_in_the_prompt_and_keep_their_history(opened, database, chat):
    chat.blocks["human"] = "Likes tea."
    chat.blocks.append("human", "Has a dog.")
    chat.blocks.replace("human", "tea", "coffee")
    assert "[human]\nLikes coffee.\nHas a dog." in section(talk(chat, 25)[-1], "working_context")
    assert dict(opened(database).conversation("c").blocks) == {"human": "Likes coffee.\nHas a dog."}
    del chat.blocks["human"]
    versions = [text for _, text in chat.blocks.history("human")]
    assert versions == ["Likes tea.", "Likes tea.\nHas a dog.", "Likes coffee.\nHas a dog.", None]
    assert "human" not in chat.blocks


def test_limits_and_read_only_refuse_a_change_and_keep_the_block(chat):
    chat.blocks.define("short", "ab ab", max_tokens=10)
    chat.blocks.define("persona", "Calm.", read_only=True)
    for change, says in (
        (lambda: chat.blocks.append("short", prose(20)), "limit is 10"),
        (lambda: chat.blocks.replace("short", "ab", "c"), "more than once"),
        (lambda: chat.blocks.replace("short", "zz", "c"), "nowhere"),
        (lambda: chat.blocks.update(persona="Wild."), "read-only"),
        (lambda: chat.blocks.pop("persona"), "read-only"),
        (lambda: chat.blocks.update(short=3), "holds text"),
        (lambda: chat.blocks.define("big", prose(600), max_tokens=5000), "together"),
    ):
        with pytest.raises(unlost.BlockError, match=says):
            change()
    assert dict(chat.blocks) == {"short": "ab ab", "persona": "Calm."}


def test_a_shared_block_belongs_to_one_user(memory, chat):
    chat.blocks["human"] = "Ada."
    chat.blocks.define("human", shared=True)
    other = memory.conversation("d", user="ada")
    other.blocks.define("human", shared=True)
    other.blocks.append("human", "Plays chess.")
    assert section(chat.context(), "working_context").endswith("Ada.\nPlays chess.")
    assert not memory.conversation("e", user="eve").blocks
    with pytest.raises(unlost.ConfigurationError, match="user="):
        memory.conversation("nobody").blocks.define("human", shared=True)


def test_concurrent_appends_to_a_shared_block_all_land(memory, chat):
    chat.blocks.define("log", shared=True)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: memory.conversation(f"t{n % 4}", user="ada").blocks.append("log", str(n)), range(20)))
    assert sorted(map(int, chat.blocks["log"].split())) == list(range(20))


def test_the_archive_is_per_user_tagged_and_paged(memory, chat):
    for number in range(7):
        chat.archive.add(f"Recipe {number} needs saffron.", tags=["food", f"n{number % 2}"])
    archive = memory.conversation("d", user="ada").archive
    pages = [[hit.text for hit in archive.search("saffron", limit=3, page=page)] for page in (1, 2, 3, 4)]
    assert list(map(len, pages)) == [3, 3, 1, 0]
    assert len({text for page in pages for text in page}) == 7
    assert {hit.text[7] for hit in archive.search("saffron", tags=["food", "n1"])} == {"1", "3", "5"}
    assert memory.archive("eve").search("saffron") == memory.conversation("nobody").archive.search("saffron") == []
    assert chat.search("saffron") == []


def test_a_long_document_is_found_by_passage_and_read_by_page(memory, chat):
    document = f"{prose(2500)}. The vault opens with code 5521. {'天地玄黄，' * 400}"
    memory.archive("ada").add(document, name="manual")
    [hit] = chat.archive.search("vault code")
    total = chat.archive.read("manual").total
    pages = [chat.archive.read("manual", page + 1).text for page in range(total)]
    assert "".join(pages) == document
    assert "5521" in hit.text
    assert "5521" in "".join(pages[hit.page - 1 : hit.page + 2])
    assert max(map(unlost.TokenCounter().text, pages)) <= 333
    with pytest.raises(unlost.ConfigurationError, match=f"from 1 to {total}"):
        chat.archive.read("manual", total + 1)


def test_facts_do_not_share_a_made_up_name(memory):
    assert len({memory.archive("ada").add(f"Order {n} was shipped.") for n in (36971, 137720)}) == 2


def test_a_name_stands_for_its_latest_text(memory):
    archive = memory.conversation("nobody").archive
    for text in ("The fee is ten.", "The fee is twelve.", "The fee is twelve."):
        archive.add(text, name="fees")
    assert ([hit.text for hit in archive.search("fee")], archive.names()) == (["The fee is twelve."], ["fees"])


def test_a_document_that_was_read_follows_what_another_process_does_to_it(opened, tmp_path):
    reader = opened(tmp_path / "chat.db").conversation("c", user="ada").archive
    other = opened(tmp_path / "chat.db")
    chat = other.conversation("c", user="ada")
    chat.add({"role": "user", "content": "My passport number is X1234567Z."})
    name = chat.archive.add("Passport X1234567Z, from Leeds.", name="note-passport")
    assert "X1234567Z" in reader.read(name).text

    other.forget(conversation="c", message=1)
    [name] = reader.names()
    assert reader.read(name).text == "Passport [forgotten], from Leeds."
    chat.archive.add("Renewed.", name=name)
    assert reader.read(name).text == "Renewed."
    other.forget(user="ada", document=name)
    with pytest.raises(unlost.ConfigurationError, match="no document"):
        reader.read(name)
