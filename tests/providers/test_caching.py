import random

from tests.providers.double import prose
from unlost.memory.window.context import prompt_of
from unlost.prompt.rendering import layout_of
from unlost.providers.caching import stable_ends


def test_a_marked_prefix_lasts_from_each_turn_to_the_next_until_an_eviction(opened):
    chat = opened(max_tokens=6000, tokenizer=str.split).conversation("c")
    rng, marked, evictions = random.Random(0), [], 0
    for n in range(40):
        chat.add({"role": "user", "content": f"What is in harbour {n}?"})
        context = chat.context()
        texts = [message["content"] for message in context.messages]
        evictions += context.to_dict()["evicted"]
        if marked and not context.to_dict()["evicted"]:
            assert any(texts[: len(prefix)] == prefix for prefix in marked)
        marked = [texts[: end + 1] for end in stable_ends(prompt_of(context), layout_of(prompt_of(context)))]
        chat.add({"role": "assistant", "content": prose(rng, 400)})
    assert 2 <= evictions <= 10
