"""PostgreSQL as it is deployed: behind a pooler, with other defaults, with schemas, and with other drivers' URLs."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import unlost
from tests.unlost.memory.chats import assistant, user
from unlost.storage.migrations import open_database

psycopg = pytest.importorskip("psycopg")


@pytest.fixture(params=["postgres", "pgbouncer"])
def server(request):
    return request.getfixturevalue(f"{request.param}_server")


def run(url, statement):
    with psycopg.connect(url.partition("?")[0], autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def schema_of(url):
    return url.rpartition("%3D")[2]


@pytest.mark.parametrize("isolation", ["repeatable read", "serializable"])
def test_workers_start_together_and_share_a_conversation_under_any_default(opened, server, isolation):
    url, name = server.new_url().partition("?")[0], schema_of(server.new_url())
    run(url, f"CREATE DATABASE {name}")
    run(url, f"ALTER DATABASE {name} SET default_transaction_isolation = '{isolation}'")

    def talk(worker):
        chat = opened(url.removesuffix("postgres") + name).conversation("c", user="ada")
        for turn in range(8):
            chat.add(user(f"{worker} asks {turn}"), assistant("Yes."))
            chat.context()
        return chat

    with ThreadPoolExecutor(4) as pool:
        chats = list(pool.map(talk, range(4)))
    assert len(chats[0].history()) == 64


def test_a_tenants_schema_is_used_though_a_later_one_has_tables(opened, server, caplog):
    common, tenant = server.new_url(), server.new_url()
    opened(common).conversation("c").add(user("common"))
    opened(f"{tenant},{schema_of(common)}").conversation("c").add(user("tenant"))
    assert schema_of(common) in caplog.text
    assert opened(common).conversation("c").history() == [user("common")]
    assert opened(tenant).conversation("c").history() == [user("tenant")]
    assert {run(common, "SHOW search_path")[0] for _ in range(4)} == {('"$user", public',)}


def test_a_schema_that_is_missing_is_named(server):
    url = server.new_url().replace("%3D", "%3Dtennant,")
    with pytest.raises(unlost.StorageError, match=r"no schema 'tennant'.*CREATE SCHEMA"):
        unlost.Memory(url)


def test_a_quoted_schema_and_other_options_are_kept(opened, postgres_server):
    url = postgres_server.new_url().partition("?")[0]
    run(url, 'CREATE SCHEMA "O\'Neil 100%"')
    url += "?options=-c%20search_path%3D%22O'Neil%5C%20100%25%22%20-c%20lock_timeout%3D7s"
    opened(url).conversation("c").add(user("here"))
    assert run(url, 'SELECT count(*) FROM "O\'Neil 100%".unlost_entries') == [(1,)]
    with closing(open_database(url)) as database:
        assert database.read(lambda sql: sql.value("SHOW lock_timeout")) == "7s"


def test_a_reader_cannot_write_and_does_not_keep_others_from_it(opened, server):
    chat = opened(url := server.new_url()).conversation("c")
    with closing(open_database(url, read_only=True)) as reader:
        for call in (reader.read, reader.write):
            with pytest.raises(unlost.StorageError, match="read-only"):
                call(lambda sql: sql.run("DELETE FROM unlost_entries"))
            chat.add(user("written"))
    assert len(chat.history()) == 2


def test_an_asyncpg_url_works_and_its_demand_for_tls_is_kept(opened, postgres_server):
    url = postgres_server.new_url().replace("postgresql:", "postgresql+asyncpg:")
    assert opened(f"{url}&ssl=prefer&prepared_statement_cache_size=0&timeout=5").conversations() == []
    for demand in ("require", "true"):
        with pytest.raises(unlost.StorageError, match="does not support SSL"):
            unlost.Memory(f"{url}&ssl={demand}")
    with pytest.raises(unlost.StorageError, match=r"colour.*Take it out of the URL"):
        unlost.Memory(f"{url}&colour=red")
