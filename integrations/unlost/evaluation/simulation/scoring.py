"""Scorers from a reply to a share between 0 and 1. The form of a task's "answer" chooses one.

None of them credits text that merely echoes the user, or a value beside the one that it replaced.
"""

import math
import re
import unicodedata
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import partial
from typing import Any

from unlost.errors import MessageError
from unlost.evaluation.simulation.tasks import Task
from unlost.text.thinking import without_thinking

Score = Callable[[str], float]

# Their answers need a database, a test runner or the paper's own metrics.
_NEEDS_OWN_SCORER = {"code", "database", "actions", "data2text", "summary", "translation"}
_SENTENCE_END = re.compile(r"(?<=[.!?:])[\"'”)]*\s+|(?<=[。！？：\n])")
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"\d+(?:\.\d+)?|[{_UNSPACED}]|[^\W\d_{_UNSPACED}]+")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_NUMBER = re.compile(r"(?:(?<![\w)])-)?(?:\d+(?:\.\d+)?|(?<![\w.])\.\d+)")
_FINAL = re.compile(r"(?:####|\\boxed|answer(?: is|:))(?=\W{0,12}\d)", re.IGNORECASE)
_VALUE = r""""[^"\n]*"|'[^'\n]*'|\[[^\]]*\]?|[^,(){}\n]+"""
_POSITIONAL = re.compile(r"\w\(([^()=]*)\)")
_SIGNATURE = re.compile(r"\bdef \w+\([^()]*\)")
_OPENING_WORDS = 3


def is_scorable(task: Task) -> bool:
    return task.family not in _NEEDS_OWN_SCORER


def scorer_for(task: Task) -> Score:
    """The built-in scorer of a task; raise MessageError if its answer has no form that one reads."""
    score = _by_answer(task)
    return lambda reply: score(without_thinking(reply))


def _by_answer(task: Task) -> Score:
    answer = task.record.get("answer")
    if task.family == "math" or _is_number(answer) or (isinstance(answer, str) and "\n####" in answer):
        return partial(_final_number, task, _expected_number(task, answer))
    values = list(answer.values()) if isinstance(answer, Mapping) else _listed(answer)
    if not values or not all(map(_is_value, values)):
        raise MessageError(
            f'{task.origin}: "answer" is {answer!r:.60}. Give a number, a text, a list of texts or an object of '
            "arguments that are texts or numbers, or pass a scorer of your own."
        )
    if isinstance(answer, Mapping):
        return partial(_arguments, task, {str(name): _words(value) for name, value in answer.items()})
    return partial(_facts, task, _with_stale(task, values))


def _facts(task: Task, facts: list[tuple[str, list[str]]], reply: str) -> float:
    """The share of the facts that the reply states without also stating a value that the fact replaced."""
    said, everything = _words(_without_echo(task, reply)), _words(reply)

    def holds(fact: str, stale: list[str]) -> bool:
        # "York" replaced by "New York" is not stale inside its replacement.
        return any(form in said for form in _with_plurals(fact)) and not any(
            old in (everything.replace(fact, " ") if old in fact else everything) for old in _with_plurals(*stale)
        )

    return sum(holds(*fact) for fact in facts) / len(facts)


def _with_plurals(*values: str) -> list[str]:
    """A class "on Tuesdays" is on Tuesday."""
    return [*values, *(f"{value[:-1]}s " for value in values)]


def _arguments(task: Task, expected: Mapping[str, str], reply: str) -> float:
    """The share of the arguments that a call or a JSON object gives their right value, and no other value."""
    for shard in task.shards:  # A scripted call that comes back unchanged has been neither edited nor corrected.
        reply = reply.replace(shard.reply, "") if shard.reply and "=" in shard.reply else reply
    reply = _SIGNATURE.sub("", reply)  # A function's definition is not a call of it.
    calls = [re.findall(rf"\s*({_VALUE})", call) for call in _POSITIONAL.findall(reply)]
    # A tool call's envelope has a "name" of its own.
    reply = re.sub(r'"name"\s*:\s*"[^"]*"\s*,\s*(?="(?:arguments|parameters)")', "", reply)
    right = 0
    for position, (name, value) in enumerate(expected.items()):
        given = re.findall(rf"""(?<!\w){re.escape(name)}(?:["']\s*:|\s*=)\s*({_VALUE})""", reply)
        given = [text for text in given if text.strip() != name]  # Its body hands on its parameters.
        given = given or [call[position] for call in calls if len(call) == len(expected)]
        right += {_words(text) for text in given if _is_value(text)} == {value}
    return right / len(expected)


def _final_number(task: Task, expected: Decimal, reply: str) -> float:
    """1 if the number that the reply gives as its answer, or else its last number, is right."""
    echoes = _echoes(task)
    text = " ".join(sentence for sentence in _SENTENCE_END.split(reply) if _bare(sentence) not in echoes)
    *working, last = _FINAL.split(text)
    numbers = (_numbers(last)[:1] if working else []) or _numbers(text)
    return float(bool(numbers) and numbers[-1] == expected)


def _without_echo(task: Task, reply: str) -> str:
    """Drop the sentences that repeat one of the task's, or that open as the request does."""
    echoes = _echoes(task)
    opening = f" {' '.join(_bare(task.shards[0].text).split()[:_OPENING_WORDS])} "
    sentences = ((sentence, _bare(sentence)) for sentence in _SENTENCE_END.split(reply))
    return " | ".join(text for text, bare in sentences if bare not in echoes and not bare.startswith(opening))


def _echoes(task: Task) -> set[str]:
    turns = [task.question or "", *(f"{shard.text}\n{shard.reply or ''}" for shard in task.shards)]
    turns += [shard.tool.result for shard in task.shards if shard.tool]
    sentences = (_bare(sentence) for turn in turns for sentence in _SENTENCE_END.split(turn))
    return {sentence for sentence in sentences if len(sentence.split()) >= _OPENING_WORDS}


def _bare(sentence: str) -> str:
    return _words(re.sub(r"^\W*\d+[.)]\s", "", sentence))


def _words(value: object) -> str:
    """Lower-case words with a space on either side, so that `in` matches whole words only."""
    text = _THOUSANDS.sub("", unicodedata.normalize("NFKC", str(value))).casefold()
    return f" {' '.join(re.sub(r'[.]0+$', '', word) for word in _WORD.findall(text))} "


def _numbers(text: str) -> list[Decimal]:
    plain = _THOUSANDS.sub("", text.replace("−", "-").replace("$", ""))
    return [Decimal(number) for number in _NUMBER.findall(plain)]


def _expected_number(task: Task, answer: object) -> Decimal:
    if _is_number(answer) and Decimal(str(answer)).is_finite():
        return Decimal(str(answer))
    numbers = _numbers(answer.rpartition("####")[2]) if isinstance(answer, str) else []
    if len(numbers) != 1:
        raise MessageError(
            f'{task.origin}: "answer" is {answer!r:.60}. Give one number, or a solution that ends in "#### 42".'
        )
    return numbers[0]


def _with_stale(task: Task, values: list[Any]) -> list[tuple[str, list[str]]]:
    stale, facts = task.record.get("stale") or {}, list(map(_words, values))
    if not isinstance(stale, Mapping) or not all(
        _words(fact) in facts and all(map(_is_value, _listed(old))) for fact, old in stale.items()
    ):
        raise MessageError(
            f'{task.origin}: "stale" is {stale!r:.60}. Map each fact of the answer to the values that it replaced, '
            'as in {"Oslo": ["Leeds"]}.'
        )
    replaced = {_words(fact): list(map(_words, _listed(old))) for fact, old in stale.items()}
    return [(fact, replaced.get(fact, [])) for fact in facts]


def _listed(value: object) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _is_value(value: object) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)
    return isinstance(value, str | int) and bool(_words(value).strip())
