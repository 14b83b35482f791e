"""How the embedder is asked: queries as queries, and rate limits."""

from types import SimpleNamespace

import pytest

from tests.unlost.memory.chats import Embedder, user
from unlost.search import embedding, vector_search
from unlost.support import client_errors

pytest.importorskip("qdrant_client")


def refusal(name="ApiError", message="", cause=None, **fields):
    error = type(name, (Exception,), fields)(message)
    error.__cause__ = cause
    return error


def limit(**headers):
    return refusal(response=SimpleNamespace(status_code=429, headers=headers))


class Limited(Embedder):
    """Raises `error` for the batches that `refuses` picks."""

    error, refused = limit(), 0

    def refuses(self, texts):
        return False

    def __call__(self, texts):
        if self.refuses(texts):
            self.refused += 1
            raise self.error
        return super().__call__(texts)


@pytest.fixture
def pauses(monkeypatch):
    """The seconds of each backoff, which takes no time."""
    taken = []

    async def sleep(seconds):
        taken.append(seconds)

    monkeypatch.setattr(embedding, "asyncio", SimpleNamespace(sleep=sleep))
    return taken


def cars(chat):
    return len(chat.search("automobile", 500))


def filled(memory, count=20):
    chat = memory.conversation("c")
    chat.add(*(user(f"car {n}") for n in range(count)))
    return chat


def test_queries_have_their_own_function_and_set_the_floor(opened):
    """All documents share a large component that queries lack, so they are more like each other than like a query."""
    words, asked = Embedder(), []

    def embedder(texts):
        return [[4.0, *vector] for vector in words(texts)]

    async def embed_query(text):
        asked.append(text)
        return [0.0, *words.vector(text)]

    embedder.embed_query = embed_query
    chat = opened(embedder=embedder).conversation("c")
    chat.add(user("Blue car."), user("Good weather."))
    assert [hit.text for hit in chat.search("automobile")] == ["Blue car."]
    assert "automobile" in asked and "automobile" not in words.seen and "Blue car." not in asked


def test_a_short_limit_is_waited_out_within_the_turn(opened, caplog):
    embedder = Limited()
    embedder.refuses = lambda texts: "car 0" in texts and not embedder.refused
    assert cars(filled(opened(embedder=embedder))) == 20
    assert embedder.refused == 1 and "full-text" not in caplog.text


def test_a_lasting_limit_holds_up_one_turn_and_loses_nothing(opened, pauses, caplog):
    embedder = Limited()
    chat = filled(opened(embedder=embedder))
    assert cars(chat) == 20
    embedder.refuses = lambda texts: "Late car." in texts
    chat.add(user("Late car."))
    assert cars(chat) == 20
    assert len(pauses) > 1 and pauses == sorted(pauses) and sum(pauses) <= 5
    pauses.clear()
    assert cars(chat) == 20 and not pauses and caplog.text.count("rate limit") == 1
    del embedder.refuses
    assert cars(chat) == 21


def test_a_batch_that_never_fits_the_limit_shrinks(opened, pauses):
    embedder = Limited()
    embedder.refuses = lambda texts: len(texts) > 6
    chat = filled(opened(embedder=embedder))
    assert [cars(chat) for _ in range(8)][-1] == 20
    assert embedder.seen.count("car 0") == 1


def test_retry_after_is_obeyed_by_reindex_and_too_long_for_a_turn(opened, pauses):
    embedder = Limited()
    embedder.error, embedder.refuses = limit(**{"retry-after": "40"}), lambda t: "car 0" in t and embedder.refused < 3
    memory = opened(embedder=embedder)
    assert cars(filled(memory)) == 0 and not pauses
    memory.reindex()
    assert pauses == [40, 40] and "car 19" in embedder.seen


@pytest.mark.parametrize("error", [refusal(status_code=503), ConnectionResetError(), refusal("APITimeoutError")])
def test_an_outage_that_spares_short_requests_marks_nothing_as_done(opened, error):
    embedder = Limited()
    embedder.error, embedder.refuses = error, lambda texts: "car 3" in texts
    chat = filled(opened(embedder=embedder))
    cars(chat)
    del embedder.refuses
    assert cars(chat) == 20


def test_slow_work_before_a_quick_failure_earns_no_rest(opened, monkeypatch):
    embedder = Limited()
    monkeypatch.setattr(vector_search, "time", SimpleNamespace(monotonic=lambda: 10.0 * embedder.seen.count("car 0")))
    embedder.error, embedder.refuses = ConnectionResetError(), lambda texts: "car 69" in texts
    chat = filled(opened(embedder=embedder), 70)
    cars(chat)
    del embedder.refuses
    assert cars(chat) == 70


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (refusal(status_code=429), True),
        (refusal("GoogleGenerativeAIError", cause=refusal("ClientError", code=429, status="RESOURCE_EXHAUSTED")), True),
        (refusal("ThrottlingException", response={"ResponseMetadata": {"HTTPStatusCode": 400}}), True),
        (refusal("ClientError", response={"ResponseMetadata": {"HTTPStatusCode": 429}}), True),
        (ValueError("Error raised by inference endpoint: Too Many Requests"), True),
        (ValueError("cannot embed 'Room 429 has a rate limit'"), False),
        (refusal(message="429 tokens are too many", status_code=400), False),
    ],
)
def test_a_rate_limit_is_told_from_a_refusal(error, expected):
    assert client_errors.is_rate_limit(error, "Room 429 has a rate limit") == expected
