"""Reasoning models, which refuse sampling settings and spend the reply's limit on thoughts."""

import pytest

from tests.unlost.evaluation.server import serving
from unlost.evaluation import Endpoint, ModelError
from unlost.evaluation.runner import Session


def refusal(message):
    return 400, {}, {"error": {"message": message}}


def cut_off(message, **usage):
    return 200, {}, {"choices": [{"message": message, "finish_reason": "length"}], "usage": usage}


def ask(model, texts="ab", **sampling):
    session = Session(model)
    return [session.ask([{"role": "user", "content": text}], max_tokens=64, **sampling).text for text in texts]


def test_refused_settings_are_left_out_from_then_on(caplog):
    script = [
        refusal("Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."),
        refusal("Unsupported value: 'temperature' does not support 0.0 with this model."),
        refusal('Unknown name "seed": Cannot find field.'),
    ]
    with serving(lambda _: "Yes.", script) as server:
        assert ask(Endpoint("m", base_url=server.url), seed=1) == ["Yes.", "Yes."]
    assert [set(body) for body in server.requests[3:]] == [{"model", "messages", "max_completion_tokens"}] * 2
    assert caplog.text.count("refuses the temperature") == 1


@pytest.mark.parametrize(("temperature", "requests"), [(0, 2), (5, 1)])
def test_a_refusal_that_no_change_mends_is_raised(temperature, requests):
    with serving(str, [refusal("Invalid temperature.")] * 9) as server, pytest.raises(ModelError, match="temperature"):
        ask(Endpoint("m", base_url=server.url), temperature=temperature)
    assert len(server.requests) == requests


@pytest.mark.parametrize(
    "first",
    [
        cut_off({"content": "Y"}, completion_tokens=64, completion_tokens_details={"reasoning_tokens": 63}),
        cut_off({"content": "Y"}, prompt_tokens=5, completion_tokens=1, total_tokens=69),
        cut_off({"content": ""}, completion_tokens=64),
        cut_off({"content": None, "reasoning_content": "Hm"}),
        cut_off({"content": "<think>Hm"}),
        cut_off({"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}]}),
        refusal("Could not finish the message because max_tokens or model output limit was reached."),
    ],
)
def test_thoughts_get_room_of_their_own(first, caplog):
    with serving(lambda _: "<think>No?</think>\n\nYes.", [first]) as server:
        assert ask(Endpoint("m", base_url=server.url)) == ["Yes.", "Yes."]
    assert [body["max_tokens"] for body in server.requests] == [64, 16_448, 16_448]
    assert caplog.text.count("thinks before") == 1


def test_the_room_shrinks_to_fit_the_window():
    script = [cut_off({"content": "<think>Hm"}), *[refusal("The maximum context length is 8192 tokens.")] * 2]
    with serving(lambda _: "Yes.", script) as server:
        assert ask(Endpoint("m", base_url=server.url)) == ["Yes.", "Yes."]
    assert [body["max_tokens"] - 64 for body in server.requests] == [0, 16_384, 8192, 4096, 4096]


def test_a_long_plain_reply_stays_cut_off():
    with serving(str, [cut_off({"content": "Well"}, prompt_tokens=1, completion_tokens=64, total_tokens=65)]) as server:
        assert ask(Endpoint("m", base_url=server.url), "a") == ["Well"]


def test_thoughts_are_no_part_of_any_models_reply():
    replies = ["<think>7?</think> 8", "7?</think>8", " <think>7", "Write <think> and </think>."]
    assert ask(lambda messages: messages[0]["content"], replies) == ["8", "8", "", replies[-1]]
