import threading
import time
from email.utils import formatdate
from types import SimpleNamespace

import pytest

from tests.unlost.evaluation.server import HANG_UP, serving
from unlost import ConfigurationError
from unlost.evaluation import Endpoint, ModelError, Runner, retries
from unlost.evaluation.request import Reply
from unlost.evaluation.runner import Session


def echo(messages):
    return messages[-1]["content"].upper()


def ask(session, text="hi", **sampling):
    return session.ask([{"role": "user", "content": text}], **{"max_tokens": 5, **sampling})


def session_at(server, **options):
    return Session(Endpoint("m", base_url=server.url, **options))


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    waited = []
    monkeypatch.setattr(retries, "time", SimpleNamespace(sleep=waited.append, time=lambda: 1000.0))
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    return waited


def test_an_endpoint_gets_the_settings_and_reports_its_usage(monkeypatch):
    with serving(echo) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/")
        monkeypatch.setenv("OPENAI_API_KEY", "sk-test\n")
        reply = ask(Session(Endpoint("m")), "two words", temperature=0.5, seed=0)
    assert reply == Reply("TWO WORDS", 2, 2, estimated=False)
    messages = [{"role": "user", "content": "two words"}]
    assert server.requests == [{"model": "m", "messages": messages, "max_tokens": 5, "temperature": 0.5, "seed": 0}]
    assert server.headers[0]["Authorization"] == "Bearer sk-test"


def test_an_empty_reply_with_no_usage_is_estimated():
    body = {"choices": [{"message": {"content": None}, "finish_reason": "length"}]}
    with serving(echo, [(200, {}, body)]) as server:
        reply = ask(session_at(server))
    assert (reply.text, reply.estimated, reply.cut_off) == ("", True, True)
    assert reply.prompt_tokens > 0


def test_rate_limits_and_outages_are_waited_out(waits):
    date = formatdate(1030, usegmt=True)
    script = [(429, {"Retry-After": "7"}, ""), (503, {"Retry-After": date}, ""), (500, {"Retry-After": "soon"}, "")]
    with serving(echo, [*script, HANG_UP]) as server:
        assert ask(session_at(server)).text == "HI"
    assert waits == [7, 30, 4, 8]


@pytest.mark.parametrize(
    ("script", "fault", "tries"),
    [
        ([(500, {}, "down")] * 20, "HTTP 500.*failed 9 times", 9),
        ([(429, {"Retry-After": "86400"}, "")], "86400 s of rest", 1),
        ([(429, {}, {"error": {"message": "Pay up", "code": "insufficient_quota"}})], "Pay up", 1),
        ([(401, {}, {"error": {"message": "Bad key sk-test"}})], r"Bad key \*\*\*.*valid key in MY_KEY", 1),
        ([(404, {}, "")], "often ends in /v1", 1),
        ([(400, {}, {"error": {"message": "Context too long"}})], "Context too long", 1),
        ([(307, {"Location": "/v2"}, "")], "Redirects are not followed", 1),
        ([(200, {}, "<html>")], "did not answer with a chat completion", 1),
        ([HANG_UP], "Cannot reach", 1),
    ],
)
def test_a_failure_names_its_cause(monkeypatch, script, fault, tries):
    monkeypatch.setenv("MY_KEY", "sk-test")
    with serving(echo, script) as server, pytest.raises(ModelError, match=fault):
        ask(session_at(server, api_key_env="MY_KEY"))
    assert len(server.requests) == tries


def test_a_silent_server_times_out():
    released = threading.Event()
    with serving(lambda _: str(released.wait(30))) as server:
        with pytest.raises(ModelError, match="timeout"):
            ask(session_at(server, timeout=0.05))
        released.set()


def test_the_newer_name_of_the_reply_limit_is_learnt():
    with serving(echo, [(400, {}, "Use 'max_completion_tokens' instead.")]) as server:
        session = session_at(server)
        assert [ask(session, text).text for text in "ab"] == ["A", "B"]
    assert [request.get("max_completion_tokens") for request in server.requests] == [None, 5, 5]


@pytest.mark.parametrize(
    ("build", "fault"),
    [
        (lambda: Endpoint("m"), "OPENAI_BASE_URL"),
        (lambda: Endpoint("m", base_url="localhost/v1"), "not an http"),
        (lambda: Endpoint("m", base_url="http://localhost:port"), "not an http"),
        (lambda: Endpoint("m", base_url="http://me:secret@localhost"), "holds a password"),
        (lambda: Endpoint("m", base_url="http://localhost", api_key_env="NO_SUCH_KEY"), "is not set"),
        (lambda: Runner("gpt-4o"), "Pass an Endpoint"),
        (lambda: Runner(echo, cache="replies"), "name="),
        (lambda: Runner(echo, cached_only=True), "cache="),
        (lambda: Runner(echo, workers=0), "workers"),
    ],
)
def test_bad_settings_are_refused(build, fault):
    with pytest.raises(ConfigurationError, match=fault):
        build()


def test_a_function_may_be_async_and_its_rate_limits_are_retried(waits):
    async def model(messages):
        if not waits:
            error = RuntimeError()
            error.response = SimpleNamespace(status_code=429, headers={"retry-after": "3"})
            raise error
        return {"role": "assistant", "content": "fine"}

    assert (ask(Session(model)).text, waits) == ("fine", [3])


def test_a_functions_own_faults_surface():
    with pytest.raises(ZeroDivisionError):
        ask(Session(lambda _: 1 / 0))
    with pytest.raises(ModelError, match="returned a NoneType"):
        ask(Session(lambda _: None))


def test_the_cache_is_keyed_by_the_whole_request_and_the_model(tmp_path):
    asked = []

    def ask_all(name):
        session = Session(Runner(lambda _: asked.append(1) or str(len(asked)), name=name, cache=tmp_path / "a" / "c"))
        changes = [{}, {"text": "\ud800"}, {"max_tokens": 6}, {"temperature": 1}, {"seed": 0}, {"temperature": 0.0}]
        return [int(ask(session, **change).text) for change in changes]

    assert ask_all("one") == ask_all("one") == [1, 2, 3, 4, 5, 1]
    assert ask_all("two") == [6, 7, 8, 9, 10, 6]


def test_a_cache_torn_at_any_byte_loses_only_the_torn_reply(tmp_path):
    path, asked = tmp_path / "cache", []

    def run():
        asked.clear()
        session = Session(Runner(lambda messages: asked.append(1) or echo(messages), name="m", cache=path))
        assert [ask(session, text).text for text in "ab"] == ["A", "B"]
        return len(asked)

    run()
    whole = path.read_bytes()
    for size in range(0, len(whole), 7):
        path.write_bytes(whole[:size])
        assert (run(), run()) == (2 - whole[:size].count(b"}"), 0)
        assert path.read_bytes().startswith(whole[:size])


def test_another_file_is_never_appended_to(tmp_path):
    (tmp_path / "questions").write_text('{"question": "Why?"}\n')
    with pytest.raises(ConfigurationError, match="not a cache"):
        Session(Runner(echo, name="m", cache=tmp_path / "questions"))


def test_workers_overlap_keep_the_order_and_ask_a_repeat_once(capsys):
    asked, together = [], threading.Barrier(2, timeout=30)

    def model(messages):
        asked.append(messages)
        together.wait()
        time.sleep(0.01)
        return echo(messages)

    session = Session(Runner(model, workers=4))
    assert session.each(lambda text: ask(session, text).text, "aabbab", label="work") == list("AABBAB")
    assert len(asked) == 2
    assert "6/6" in capsys.readouterr().err
    with pytest.raises(ZeroDivisionError):
        session.each(lambda number: 1 / number, [1, 0], label="work")
