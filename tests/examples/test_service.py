"""The example service, over HTTP on loopback, with a real client to a scripted model."""

import threading
import time

import pytest
import requests

import unlost
from tests import postgres
from tests.openai_server import OpenAIServer


@pytest.fixture
def service(examples_extra, tmp_path):
    uvicorn, _ = pytest.importorskip("uvicorn"), pytest.importorskip("fastapi")
    from langchain_openai import ChatOpenAI

    from service import create_app

    with OpenAIServer(default="Noted, thank you.") as model, unlost.Memory(tmp_path / "m.db") as memory:
        app = create_app(memory, ChatOpenAI(base_url=model.url, api_key="none"), {"a": "ada", "b": "bob"})
        port = postgres.free_port()
        server = uvicorn.Server(uvicorn.Config(app, host="127.0.0.1", port=port, log_level="error"))
        (thread := threading.Thread(target=server.run)).start()
        while thread.is_alive() and not server.started:
            time.sleep(0.01)

        def call(token, method, path, **options):
            with requests.Session() as client:
                client.trust_env, client.headers["Authorization"] = False, f"Bearer {token}"
                return client.request(method, f"http://127.0.0.1:{port}{path}", timeout=30, **options)

        yield call, model
        server.should_exit = True
        thread.join()


def started(call, text):
    path = f"/conversations/{call('a', 'POST', '/conversations').json()['id']}"
    reply = call("a", "POST", f"{path}/messages", json={"text": text})
    assert (reply.text, reply.headers["transfer-encoding"]) == ("Noted, thank you.", "chunked")
    return path


def test_a_user_chats_lists_shows_and_erases(service):
    call, model = service
    first, second = started(call, "Plan a trip."), started(call, "My card is 4111 1111 1111 1234.")
    assert model.requests[-1]["stream"]
    listed = call("a", "GET", "/conversations", params={"limit": 1, "page": 2}).json()
    assert [(row["opening"], row["messages"]) for row in listed] == [("Plan a trip.", 2)]
    card, _ = call("a", "GET", f"{second}/messages").json()
    assert call("a", "DELETE", f"{second}/messages/{card['handle']}").json()["messages"] == 1
    assert call("a", "DELETE", f"{second}/messages/999").status_code == 404
    call("a", "POST", f"{second}/messages", json={"text": "What is my card?"})
    assert "4111" not in str(model.requests[-1]) and "Noted" in str(model.requests[-1])
    assert call("a", "DELETE", first).ok and len(call("a", "GET", "/conversations").json()) == 1
    assert call("a", "DELETE", "/me").ok and call("a", "GET", "/conversations").json() == []


def test_another_user_is_turned_away_before_the_model_is_called(service):
    call, model = service
    path = started(call, "Plan a trip.")
    for method, end in [("POST", "/messages"), ("GET", "/messages"), ("DELETE", "/messages/1"), ("DELETE", "")]:
        theirs, missing = (call("b", method, base + end, json={"text": "Hi"}) for base in (path, "/conversations/x"))
        assert (theirs.status_code, theirs.text) == (404, missing.text)
        assert call("wrong", method, path + end, json={"text": "Hi"}).status_code == 401
    assert len(model.requests) == 1 and call("b", "GET", "/conversations").json() == []
    assert len(call("a", "GET", f"{path}/messages").json()) == 2
