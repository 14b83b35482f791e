"""The built-in scorers, which give a reply a score from 0 to 1. The form of a task's "answer" chooses the scorer.

No scorer gives credit for text that only echoes the user, or for a value that stands beside the one that it replaced.
"""

import math
import re
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any

from unlost.errors import MessageError
from unlost.evaluation.simulation.tasks import Task
from unlost.text.thinking import without_thinking

Score = Callable[[str], float]

# These families of the paper's tasks need a database, a test runner or the paper's own metrics.
_NEEDS_OWN_SCORER = {"code", "database", "actions", "data2text", "summary", "translation"}

# A colon ends a sentence too, so that "You asked: ..." does not hide an echo.
_SENTENCE_END = re.compile(r"(?<=[.!?:])[\"'”)]*\s+|(?<=[。！？：\n])")
_LIST_NUMBER = re.compile(r"^\W*\d+[.)]\s")
_ECHO_WORDS = 3  # Fewer words in common than this may be chance.

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # In Thai, Japanese and Chinese, each character counts as a word.
_WORD = re.compile(rf"\d+(?:\.\d+)?|[{_UNSPACED}]|[^\W\d_{_UNSPACED}]+")
_ZERO_DECIMALS = re.compile(r"\.0+$")
_THOUSANDS_COMMA = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
# A dash after a word or a bracket is a subtraction or a hyphen, and not a sign.
_NUMBER = re.compile(r"(?:(?<![\w)])-)?(?:\d+(?:\.\d+)?|(?<![\w.])\.\d+)")
_ANSWER_MARK = re.compile(r"(?:####|\\boxed|answer(?: is|:))(?=\W{0,12}\d)", re.IGNORECASE)

# An argument's value is a quoted text, a list, or bare text up to the next comma or bracket.
_ARGUMENT_VALUE = r""""[^"\n]*"|'[^'\n]*'|\[[^\]]*\]?|[^,(){}\n]+"""
_POSITIONAL_CALL = re.compile(r"\w\(([^()=]*)\)")
_FUNCTION_DEFINITION = re.compile(r"\bdef \w+\([^()]*\)")
_TOOL_CALL_NAME = re.compile(r'"name"\s*:\s*"[^"]*"\s*,\s*(?="(?:arguments|parameters)")')


@dataclass(frozen=True, slots=True)
class _Fact:
    """A value that a reply must state, and the values that it replaced. All are in the form that `_words` gives."""

    value: str
    stale_values: list[str]


def is_scorable(task: Task) -> bool:
    return task.family not in _NEEDS_OWN_SCORER


def scorer_for(task: Task) -> Score:
    """Returns a task's built-in scorer. Raises MessageError if no scorer can read the task's answer."""
    score = _choose_scorer(task)
    return lambda reply: score(without_thinking(reply))


def _choose_scorer(task: Task) -> Score:
    answer = task.record.get("answer")
    is_worked_solution = isinstance(answer, str) and "\n####" in answer
    if task.family == "math" or _is_number(answer) or is_worked_solution:
        return partial(_score_number, task, _expected_number(task, answer))

    values = list(answer.values()) if isinstance(answer, Mapping) else _as_list(answer)
    if not values or not all(map(_is_value, values)):
        raise MessageError(
            f'{task.origin}: "answer" is {answer!r:.60}. Give a number, a text, a list of texts or an object of '
            "arguments that are texts or numbers, or pass a scorer of your own."
        )
    if isinstance(answer, Mapping):
        arguments = {str(name): _words(value) for name, value in answer.items()}
        return partial(_score_arguments, task, arguments)
    return partial(_score_facts, task, _expected_facts(task, values))


def _score_facts(task: Task, facts: list[_Fact], reply: str) -> float:
    """Returns the share of the facts that the reply states without also stating a value that the fact replaced."""
    own_words = _words(_without_echoes(task, reply))
    all_words = _words(reply)
    right = 0
    for fact in facts:
        is_stated = fact.value in own_words or _plural(fact.value) in own_words
        if is_stated and not _mentions_stale_value(all_words, fact):
            right += 1
    return right / len(facts)


def _mentions_stale_value(words: str, fact: _Fact) -> bool:
    plurals = [_plural(stale) for stale in fact.stale_values]
    for stale in fact.stale_values + plurals:
        # If "New York" replaced "York", the "York" inside "New York" does not count.
        searched = words.replace(fact.value, " ") if stale in fact.value else words
        if stale in searched:
            return True
    return False


def _plural(value: str) -> str:
    """A plural counts as the value itself: a class "on Tuesdays" is on Tuesday."""
    return f"{value.removesuffix(' ')}s "


def _score_arguments(task: Task, expected: Mapping[str, str], reply: str) -> float:
    """Returns the share of the arguments to which a call or a JSON object gives the right value, and no other."""
    for shard in task.shards:
        if shard.reply and "=" in shard.reply:
            # A scripted call that comes back unchanged has been neither edited nor corrected.
            reply = reply.replace(shard.reply, "")
    reply = _FUNCTION_DEFINITION.sub("", reply)
    positional_calls = [re.findall(rf"\s*({_ARGUMENT_VALUE})", call) for call in _POSITIONAL_CALL.findall(reply)]
    reply = _TOOL_CALL_NAME.sub("", reply)  # The tool's own "name" is not the argument `name`.

    right = 0
    for position, (name, value) in enumerate(expected.items()):
        given = _values_by_name(reply, name)
        if not given:
            given = [call[position] for call in positional_calls if len(call) == len(expected)]
        distinct_values = {_words(text) for text in given if _is_value(text)}
        if distinct_values == {value}:
            right += 1
    return right / len(expected)


def _values_by_name(reply: str, name: str) -> list[str]:
    """Returns each value that the reply gives as `name=value` or as `"name": value`."""
    values = re.findall(rf"""(?<!\w){re.escape(name)}(?:["']\s*:|\s*=)\s*({_ARGUMENT_VALUE})""", reply)
    # `city=city` only hands a parameter on, in the body of a function that the model defined.
    return [value for value in values if value.strip() != name]


def _score_number(task: Task, expected: Decimal, reply: str) -> float:
    """Returns 1 if the number that the reply marks as its answer, or else its last number, is right."""
    given_sentences = _given_sentences(task)
    sentences = _SENTENCE_END.split(reply)
    text = " ".join(sentence for sentence in sentences if _sentence_words(sentence) not in given_sentences)

    *before_mark, after_mark = _ANSWER_MARK.split(text)
    marked_numbers = _numbers(after_mark) if before_mark else []
    if marked_numbers:
        return float(marked_numbers[0] == expected)
    numbers = _numbers(text)
    return float(bool(numbers) and numbers[-1] == expected)


def _without_echoes(task: Task, reply: str) -> str:
    """Drops the reply's sentences that repeat one of the task's, or that open as the first request does."""
    given_sentences = _given_sentences(task)
    request_words = _sentence_words(task.shards[0].text).split()
    request_opening = f" {' '.join(request_words[:_ECHO_WORDS])} "
    kept = []
    for sentence in _SENTENCE_END.split(reply):
        words = _sentence_words(sentence)
        if words not in given_sentences and not words.startswith(request_opening):
            kept.append(sentence)
    return " | ".join(kept)


def _given_sentences(task: Task) -> set[str]:
    """Returns the words of each sentence that the task itself puts in a prompt."""
    texts = [task.question or ""]
    for shard in task.shards:
        texts.append(f"{shard.text}\n{shard.reply or ''}")
        if shard.tool:
            texts.append(shard.tool.result)

    sentences = set()
    for text in texts:
        for sentence in _SENTENCE_END.split(text):
            words = _sentence_words(sentence)
            if len(words.split()) >= _ECHO_WORDS:
                sentences.add(words)
    return sentences


def _sentence_words(sentence: str) -> str:
    return _words(_LIST_NUMBER.sub("", sentence))


def _words(value: object) -> str:
    """Returns a value's words in lower case with a space on either side, so that `in` matches only whole words."""
    text = unicodedata.normalize("NFKC", str(value))
    text = _THOUSANDS_COMMA.sub("", text).casefold()
    words = [_ZERO_DECIMALS.sub("", word) for word in _WORD.findall(text)]
    return f" {' '.join(words)} "


def _numbers(text: str) -> list[Decimal]:
    text = text.replace("−", "-").replace("$", "")
    text = _THOUSANDS_COMMA.sub("", text)
    return [Decimal(number) for number in _NUMBER.findall(text)]


def _expected_number(task: Task, answer: object) -> Decimal:
    if _is_number(answer) and Decimal(str(answer)).is_finite():
        return Decimal(str(answer))
    if isinstance(answer, str):
        _, _, ending = answer.rpartition("####")
        numbers = _numbers(ending)
        if len(numbers) == 1:
            return numbers[0]
    raise MessageError(
        f'{task.origin}: "answer" is {answer!r:.60}. Give one number, or a solution that ends in "#### 42".'
    )


def _expected_facts(task: Task, answer_values: list[Any]) -> list[_Fact]:
    values = [_words(value) for value in answer_values]
    stale = task.record.get("stale") or {}
    if not _is_valid_stale(stale, values):
        raise MessageError(
            f'{task.origin}: "stale" is {stale!r:.60}. Map each fact of the answer to the values that it replaced, '
            'as in {"Oslo": ["Leeds"]}.'
        )
    stale_by_value = {}
    for value, replaced in stale.items():
        stale_by_value[_words(value)] = [_words(old) for old in _as_list(replaced)]
    return [_Fact(value, stale_by_value.get(value, [])) for value in values]


def _is_valid_stale(stale: object, values: list[str]) -> bool:
    if not isinstance(stale, Mapping):
        return False
    for value, replaced in stale.items():
        if _words(value) not in values or not all(map(_is_value, _as_list(replaced))):
            return False
    return True


def _as_list(value: object) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _is_value(value: object) -> bool:
    """Whether a value can be looked for in a reply: a finite number, or a text that has a word."""
    if isinstance(value, float):
        return math.isfinite(value)
    return isinstance(value, str | int) and bool(_words(value).strip())
