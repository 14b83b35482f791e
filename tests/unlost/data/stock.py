"""Databases with something of everything in them."""

import json
import zlib
from datetime import datetime

from unlost.storage import entries, tapes


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def embed(texts):
    vectors = [[0.0] * 32 for _ in texts]
    for vector, text in zip(vectors, texts, strict=True):
        for word in text.lower().split():
            vector[zlib.crc32(word.encode()) % 32] += 1
    return vectors


def talk(chat, word, turns=1):
    for turn in range(turns):
        question = f"Tell me fact {turn} about {word}, with all the detail that you have on it."
        chat.context(question)
        chat.add(user(question), assistant(f"Fact {turn}: {word} weighs {turn * 7} grams, give or take a little."))


def fill(memory):
    """Needs a Memory of about 400 tokens. Only `trip` and its forks say "quokka"."""
    trip = memory.conversation("trip", user="ada")
    trip.add({"role": "system", "content": "Be brief about quokka."}, at=datetime(2023, 5, 8))
    trip.blocks["plan"] = "see a quokka"
    trip.blocks["plan"] = "see two quokka"
    trip.blocks["gone"] = "quokka"
    del trip.blocks["gone"]
    trip.blocks.define("pets", "wants a quokka", shared=True)
    trip.archive.add("The quokka lives on an island.", name="island", tags=["travel"])
    talk(trip, "quokka", 14)
    call = {"id": "1", "type": "function", "function": {"name": "look", "arguments": '{"for": "quokka"}'}}
    trip.add(user("Look it up."), {"role": "assistant", "content": None, "tool_calls": [call]})
    trip.add({"role": "tool", "tool_call_id": "1", "content": "quokka data " * 300})
    trip.context()
    trip.add(assistant("Found the quokka."))
    side = trip.fork(id="side")
    talk(side, "quokka fur")
    side.fork(3, id="early").add(user("An early quokka question"))
    side.merge()
    trip.handoff("booking", "quokka tour")
    talk(trip, "quokka tours")

    work = memory.conversation("work", user="ada")
    work.blocks.define("job", "writes about wombat burrows", shared=True)
    work.archive.add("A wombat digs.", name="digging")
    work.sync([user("wombat one"), assistant("first try")])
    work.sync([user("wombat one"), assistant("second try")])
    memory.archive("ada").add("Ada's numbat handbook", name="handbook")

    other = memory.conversation("other", user="bob")
    talk(other, "dingo")
    other.reset()
    memory.conversation("loose").archive.add("nobody's 笔记", name="note")
    memory.conversation("empty", user="bob")
    return memory


def stored(memory):
    """Every tape and entry, apart from what is particular to one database."""

    def read(sql):
        names = {tape.id: tape.name for tape in tapes.every(sql)}
        return {
            (t.kind, t.name): (
                (t.owner, names.get(t.base_id), t.base_seq, t.head),
                list(entries.read(sql, (entries.Span(t.id, 0, t.head),))),
            )
            for t in tapes.every(sql)
        }

    return memory._services.database.read(read)


def rows(memory):
    """All that the tables hold, as text."""
    tables = ("unlost_tapes", "unlost_entries", "unlost_passages")
    return repr(memory._services.database.read(lambda sql: [sql.rows(f"SELECT * FROM {table}") for table in tables]))


def write(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")
    return path


def read(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]
