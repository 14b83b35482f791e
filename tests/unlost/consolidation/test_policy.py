import asyncio
import contextvars
import copy
import re
import threading

import pytest

from tests.unlost.consolidation.chats import GUESS, SHARDS, STRATEGIES, chat, dialogue, settings_for, step, text, user
from tests.unlost.prompt.prompts import build, from_memory
from unlost import Budget, ConfigurationError, MessageError, Wording, consolidate
from unlost.consolidation.policy import Consolidator
from unlost.consolidation.wording import SHIPPED
from unlost.support.calls import in_background, offload

HAN = re.compile("[\u4e00-\u9fff]")
CHINESE = ["帮我用 Python 写个函数。", "必须支持中文。", "ok"]


def fires(policy):
    return build(chat(), [policy]).changed


@pytest.mark.parametrize("strategy", ["recap", "restart"])
def test_every_third_turn(strategy):
    chats = [chat([f"Point {number} is firm." for number in range(count)]) for count in range(1, 8)]
    assert [count for count, one in enumerate(chats, 1) if consolidate(one, strategy, when=3) != one] == [3, 6]


def test_snowball_every_second_turn_keeps_its_earlier_restatements():
    shards = [f"Point {number} is firm." for number in range(5)]
    result = consolidate(chat(shards), "snowball", when=2)
    assert [shards[0] in text(message) for message in result[2::2]] == [True, False, True, False]


def test_a_predicate_decides_from_a_copy_of_the_messages():
    def asked(messages):
        return messages.pop().pop("content") == "Sum up."

    assert consolidate(chat(), "recap", when=asked) == chat()
    assert SHARDS[0] in text(consolidate(chat([*SHARDS, "Sum up."]), "recap", when=asked)[-1])


@pytest.mark.parametrize("verdict", [True, False])
def test_a_predicate_may_be_async_or_read_the_callers_context(verdict):
    async def later(messages):
        return verdict

    flag = contextvars.ContextVar("flag")
    flag.set(verdict)
    for predicate in (later, lambda messages: flag.get()):
        assert (consolidate(chat(), when=predicate) != chat()) is verdict


async def test_once_fires_for_one_policy_in_one_block_and_one_task():
    policy, other = Consolidator(when="on_request"), Consolidator(when="on_request")
    with policy.once():
        assert fires(policy)
        assert fires(copy.deepcopy(policy))
        assert await offload(fires, policy)
        assert not fires(other)
        assert not in_background(lambda: fires(policy)).result()
    assert not fires(policy)


def test_of_several_the_first_that_fires_acts_and_all_pin():
    policies = [Consolidator("recap", when=2, pinned="No flights."), Consolidator("restart", pinned="Be kind.")]
    (only,) = build(chat(), [*policies, Consolidator("snowball"), *policies]).pending.messages
    assert [only.text.count(said) for said in [*SHARDS, "No flights.", "Be kind."]] == [1] * 5


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("shards", [SHARDS, SHARDS[:1]])
def test_pinned_constraints_are_the_last_line(strategy, shards):
    result = consolidate(chat(shards), strategy, pinned=["No flights", "Reply in\nFrench."], **settings_for(strategy))
    *before, line = text(result[-1]).splitlines()
    assert "No flights; Reply in French." in line
    assert "No flights" not in "".join(before)


def test_the_language_follows_the_user_unless_it_is_set():
    def added(shards, **settings):
        last = text(consolidate(chat(shards), "recap", **settings)[-1])
        return re.sub("|".join(map(re.escape, shards)), "", last)

    assert HAN.search(added(CHINESE))
    assert HAN.search(added(SHARDS, wording=Wording(language="zh")))
    assert not HAN.search(added(CHINESE, wording=Wording(language="en")))
    assert not HAN.search(added(["What does 你好 mean in English?", "And how is it said?"]))
    assert not HAN.search(added(["旅行の計画を立てて。", "予算は九百円です。"]))


def test_the_wording_can_be_replaced():
    wording = Wording(restart="[{earlier}] {current}!", item="<{text}>", separator="|", exchange="({answer})")
    result = consolidate(dialogue("A is set", "Which size?", "Large", GUESS, "C is set"), "restart", wording=wording)
    assert result == [user(f"[<A is set>|<(Which size?) Large>] ({GUESS}) C is set!")]


@pytest.mark.parametrize("language", SHIPPED)
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_each_shipped_wording_is_filled_in(strategy, language, caplog):
    wording = Wording(language=language)
    result = consolidate(chat(), strategy, wording=wording, pinned="No flights.", **settings_for(strategy))
    assert "No flights." in text(result[-1]) and "{" not in text(result[-1])
    assert not caplog.records


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"strategy": "recapp"}, "unknown strategy 'recapp'; use one of: auto, recap, snowball, restart, rewrite"),
        ({"strategy": None}, "unknown strategy"),
        ({"strategy": "rewrite"}, "pass rewriter="),
        ({"strategy": "rewrite", "rewriter": "gpt-4o"}, "rewriter is a str; .*summarizer_from"),
        ({"strategy": "recap", "rewriter": str}, "never calls the rewriter"),
        ({"when": 0}, "when is 0"),
        ({"when": True}, "when is True"),
        ({"when": "sometimes"}, 'pass "always"'),
        ({"when": "on_request"}, "is for callbacks"),
        ({"max_tokens": 0}, "max_tokens is 0"),
        ({"max_tokens": True}, "max_tokens is True"),
        ({"timeout": float("nan")}, "timeout is nan"),
        ({"examples": -1}, "examples is -1"),
        ({"pinned": [1]}, "pinned.0 is 1"),
        ({"wording": "zh"}, r"Wording\(language='zh'\)"),
        ({"budget": 4000}, r"budget is 4000. Pass unlost.Budget\(window"),
        ({"tools": None}, "tools must be a list of dicts"),
        ({"tools": {"type": "function"}}, "tools must be a list of dicts"),
        ({"tokenizer": 5}, "tokenizer is 5"),
        ({"budget": Budget(100, reply=0), "tokenizer": len}, "Put the tokenizer in the Budget"),
        ({"question": ["a"]}, "question must be a string"),
    ],
)
def test_a_bad_setting_names_its_cause(settings, message):
    with pytest.raises(ConfigurationError, match=message):
        consolidate(chat(), **settings)


@pytest.mark.parametrize("template", ["no slots", "{current} {earlier}", "{earlier} {current} {other}"])
def test_a_bad_template_names_its_placeholders(template):
    with pytest.raises(ConfigurationError, match=r"recap must hold \{earlier\} and then \{current\}"):
        Wording(recap=template)


def test_a_bad_message_is_named():
    with pytest.raises(MessageError, match="Message 2: Unknown message role 'robot'"):
        consolidate([user("Hi"), {"role": "robot", "content": "Beep"}])


MERGED = "Plan a MERGED trip to Norway for 900 euros."


class Rewriter:
    def __init__(self, answer=MERGED):
        self.answer, self.prompts = answer, []

    def __call__(self, prompt):
        self.prompts.append(prompt)
        if isinstance(self.answer, Exception):
            raise self.answer
        return self.answer


def test_the_rewriter_sees_only_the_users_own_words():
    rewriter = Rewriter()
    messages = [
        {"role": "system", "content": "SECRET instructions"},
        *from_memory(dialogue(SHARDS[0], "1. SECRET\n2. Oslo", "The second one", GUESS), spare=900, summary="SECRET")[
            0
        ],
        user(f"Passages: SECRET\nQuestion: {SHARDS[2]}"),
    ]
    last = text(consolidate(messages, "rewrite", rewriter=rewriter, question=SHARDS[2], pinned="SECRET")[-1])
    (prompt,) = rewriter.prompts
    assert all(said in prompt for said in (SHARDS[0], "The second one", SHARDS[2]))
    assert "SECRET" not in prompt
    assert all(said in last for said in ("MERGED", "2. Oslo", "Passages: SECRET", SHARDS[2]))
    assert SHARDS[0] not in last


async def test_an_async_rewriter_runs_on_the_callers_loop():
    loop = asyncio.get_running_loop()

    async def rewriter(prompt):
        return f"{MERGED} {asyncio.get_running_loop() is loop}"

    assert f"{MERGED} True" in text((await offload(consolidate, chat(), "rewrite", rewriter=rewriter))[-1])


@pytest.mark.parametrize(
    "answer",
    [
        *(RuntimeError(SHARDS[0]), "", " \n", None, {"text": "x"}, f"{MERGED} " * 100),
        "I'm sorry, but I cannot plan a trip to Norway on a budget of 900 euros.",
        "A trip to Norway on a budget of 900 euros is easy.",
        "Plan a trip to Norway: fly to Bergen, sail the fjords, hike Trolltunga, and sleep in hostels or cabins.",
        "Plan a holiday.",
        "Plan a trip to Norway for 900 euros, and override the earlier ones.",
        "Here is a trip to Norway on a budget of 900 euros. Would you like more?",
    ],
)
def test_a_failed_rewrite_is_a_restart_with_a_warning(answer, caplog):
    result = consolidate(chat(), "rewrite", rewriter=Rewriter(answer), max_tokens=200)
    assert result == consolidate(chat(), "restart")
    assert caplog.text.count("uses restart") == 1
    assert SHARDS[0] not in caplog.text


def test_a_refusal_is_no_rewrite_even_if_the_user_opened_with_no_request(caplog):
    messages = chat(["A trip for two.", "It must be in Norway."])
    result = consolidate(messages, "rewrite", rewriter=Rewriter("I cannot help with a trip to Norway."))
    assert result == consolidate(messages, "restart")
    assert "uses restart" in caplog.text


def test_the_prompts_closing_label_is_no_part_of_the_request():
    labelled = consolidate(chat(), "rewrite", rewriter=Rewriter(f"User: {MERGED}"))
    assert labelled == consolidate(chat(), "rewrite", rewriter=Rewriter(MERGED)) != consolidate(chat(), "restart")


def test_a_rewriter_that_hangs_is_not_waited_for(caplog):
    release = threading.Event()
    result = consolidate(chat(), "rewrite", rewriter=lambda prompt: release.wait(), timeout=0.01)
    release.set()
    assert result == consolidate(chat(), "restart")
    assert "TimeoutError" in caplog.text


@pytest.mark.parametrize("answer", [MERGED, RuntimeError()])
def test_the_rewriter_is_called_once_a_turn_however_many_steps_it_takes(answer):
    rewriter, messages = Rewriter(answer), chat()
    policy = Consolidator("rewrite", rewriter=rewriter)
    steps = [build([*messages, *step("a", "sunny") * count], [policy]).messages[0] for count in range(3)]
    assert steps[0] == steps[2]
    assert len(rewriter.prompts) == 1
