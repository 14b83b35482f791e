import copy
import json
import math
import threading

import pytest

from unlost import ConfigurationError, MessageError, TokenCounter

WORDS = TokenCounter(str.split)
BASE64 = "QUJD" * 50_000
TEXT = "one two three four " * 5


def price(*blocks, counter=WORDS):
    return counter.message({"role": "user", "content": list(blocks)}) - counter.message({"role": "user"})


def test_the_margin_is_added_for_an_unknown_model_unless_it_is_set():
    exact = TokenCounter().text(TEXT)
    assert TokenCounter("gpt-4o").text(TEXT) == exact
    assert TokenCounter("claude-sonnet-4").text(TEXT) == math.ceil(exact * 1.25)
    assert TokenCounter("claude-sonnet-4", margin=0).text(TEXT) == exact
    assert TokenCounter(WORDS, margin=0.5).text(TEXT) == 30


RECENT_CLAUDE = [
    "claude-opus-4-7",
    "claude-opus-4-8",
    "claude-sonnet-5",
    "claude-fable-5-1",
    "claude-mythos-preview",
    "anthropic:claude-opus-5-5",
    "anthropic/Claude-Opus-4.7",
    "us.anthropic.claude-opus-4-7-v1:0",
    "arn:aws:bedrock:us-east-1:123456789012:inference-profile/global.anthropic.claude-sonnet-5",
    "claude-opus-4-7@default",
    "publishers/anthropic/models/claude-sonnet-5@20260630",
]
OTHER_MODELS = [
    "claude-opus-4-6",
    "claude-opus-4-20250514",
    "claude-opus-4@20250514",
    "claude-3-7-sonnet-20250219",
    "us.anthropic.claude-haiku-4-5-20251001-v1:0",
    "anthropic.claude-v2:1",
    "glm-4.7",
]


@pytest.mark.parametrize("name", RECENT_CLAUDE + OTHER_MODELS)
def test_claude_has_a_wider_margin_from_version_4_7(name):
    scale = 1.5 if name in RECENT_CLAUDE else 1.25
    assert TokenCounter(name).text(TEXT) == math.ceil(TokenCounter().text(TEXT) * scale)


@pytest.mark.parametrize(
    ("block", "tokens"),
    [
        ({"type": "image_url", "image_url": {"url": f"data:image/png;base64,{BASE64}"}}, 800),
        ({"type": "image_url", "image_url": {"url": "https://example.com/a.png", "detail": "low"}}, 85),
        ({"type": "image", "source": {"type": "base64", "data": BASE64}}, 800),
        ({"image": {"source": {"bytes": b"\x89PNG"}}}, 800),
        ({"type": "file", "file": {"file_data": BASE64}}, 1500),
        ({"type": "input_audio", "input_audio": {"data": BASE64}}, 1500),
        ({"type": "document", "source": {"type": "text", "data": TEXT}}, 28),
        ({"type": "file", "text": TEXT}, 28),
        ({"type": "tool_result", "content": [{"type": "image", "source": {"data": BASE64}}]}, 815),
    ],
)
def test_media_is_priced_as_such(block, tokens):
    assert price(block) == tokens


def test_media_prices_can_be_set():
    counter = TokenCounter(len, image_tokens=10, file_tokens=20)
    assert price({"type": "image", "detail": "low"}, counter=counter) == 10
    assert price({"type": "file"}, counter=counter) == 20


def test_reasoning_counts_but_a_short_signature_does_not():
    counter, thinking = TokenCounter(len), {"type": "thinking", "thinking": TEXT}
    assert price({**thinking, "signature": BASE64[:600]}, counter=counter) == len(json.dumps(thinking))
    assert price({"type": "redacted_thinking", "data": BASE64}, counter=counter) > len(BASE64) // 6


@pytest.mark.parametrize(
    "fields",
    [
        {"name": TEXT},
        {"tool_call_id": TEXT},
        {"reasoning_content": TEXT},
        {"refusal": TEXT},
        {"content": [{"type": "unknown", "value": TEXT}]},
        {"tool_calls": [{"id": "a", "function": {"name": "look", "arguments": TEXT}}]},
    ],
)
def test_all_that_is_sent_counts(fields):
    assert WORDS.message({"role": "assistant", **fields}) >= WORDS.message({"role": "assistant"}) + 20


def test_a_prompt_is_its_messages_its_tools_and_the_opening_of_the_reply():
    message = {"role": "user", "content": TEXT}
    assert WORDS.prompt([message, message]) == 2 * (20 + 7) + 7
    assert WORDS.prompt([], [{"description": TEXT}]) > WORDS.prompt([]) + 20
    with pytest.raises(MessageError, match="Message 1"):
        WORDS.prompt(["Hi"])


@pytest.mark.parametrize("text", ["x" * 1_000_000, "字" * 100_000, " " * 100_000, TEXT * 1000], ids=range(4))
def test_long_text_is_counted_whole_in_short_stretches(text):
    lengths = []
    counter = TokenCounter(lambda part: lengths.append(len(part)) or len(part))
    assert len(text) <= counter.text(text) <= len(text) * 1.001
    assert max(lengths) <= 2000


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (None, "gpt-4"),
        (None, "llama3"),
        (None, TokenCounter(image_tokens=1)),
        (None, str.split),
        (str.split, len),
    ],
)
def test_a_stored_message_is_counted_again_by_another_tokenizer(opened, tmp_path, first, second):
    image = {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}
    message = {"role": "user", "content": [{"type": "text", "text": "你好，世界。 " * 20}, image]}
    opened(tmp_path / "m.db", tokenizer=first).conversation("c").add(message)
    fresh = opened(tokenizer=second).conversation("c")
    fresh.add(message)
    reopened = opened(tmp_path / "m.db", tokenizer=second).conversation("c")
    assert reopened.context().tokens == fresh.context().tokens


def test_a_counter_can_be_copied_though_its_tokenizer_cannot():
    class Locked:
        def __init__(self):
            self.lock = threading.Lock()

        def __call__(self, text):
            return text.split()

    assert copy.deepcopy(TokenCounter(Locked())).text(TEXT) == 20


@pytest.mark.parametrize(
    "settings", [{"margin": -1}, {"margin": float("nan")}, {"image_tokens": -1}, {"file_tokens": "a"}]
)
def test_a_bad_setting_is_named(settings):
    with pytest.raises(ConfigurationError, match=f"TokenCounter: {next(iter(settings))} is"):
        TokenCounter(**settings)
