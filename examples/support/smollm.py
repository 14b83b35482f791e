"""A SmolLM2 chat model in this process, on CTranslate2."""

from collections.abc import Iterable
from typing import NamedTuple

import ctranslate2

from support.conversion import END, START, converted
from support.hub import Vocabulary


class Completion(NamedTuple):
    text: str
    prompt_tokens: int
    reply_tokens: int


class SmolLM:
    def __init__(self, model: str, max_tokens: int) -> None:
        self._vocabulary = Vocabulary(model)
        self._generator = ctranslate2.Generator(str(converted(model, self._vocabulary)))
        self._max_tokens = max_tokens

    def reply(self, messages: Iterable[tuple[str, str]]) -> Completion:
        """Continue a conversation of (role, text) pairs."""
        prompt: list[str] = []
        for role, text in messages:
            prompt += [START, *self._tokens(f"{role}\n{text}"), END, *self._tokens("\n")]
        prompt += [START, *self._tokens("assistant\n")]
        [result] = self._generator.generate_batch(
            [prompt], max_length=self._max_tokens, include_prompt_in_result=False, no_repeat_ngram_size=8
        )
        [ids] = result.sequences_ids
        return Completion(self._vocabulary.decode(ids).strip(), len(prompt), len(ids))

    def _tokens(self, text: str) -> list[str]:
        return [self._vocabulary.tokens[id] for id in self._vocabulary.encode(text)]
