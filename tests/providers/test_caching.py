import random

from tests.providers.double import prose
from unlost.memory.window.context import prompt_of
from unlost.prompt.rendering import layout_of
from unlost.providers.caching import stable_ends


def test_the_prefix_up_to_the_last_shortened_answer_is_marked_and_outlasts_the_next_shortening(opened):
    chat, rng, marked, outlasted = opened(max_tokens=6000).conversation("c"), random.Random(0), [], 0
    for n in range(40):
        chat.add({"role": "user", "content": f"What is in harbour {n}?"})
        context = chat.context()
        texts = [message["content"] for message in context.messages]
        prefixes = [texts[: end + 1] for end in stable_ends(prompt_of(context), layout_of(prompt_of(context)))]
        kept = [texts[: len(prefix)] == prefix for prefix in marked]
        outlasted += kept[-1:] == [True] and not all(kept)
        marked = prefixes
        chat.add({"role": "assistant", "content": prose(rng, 400)})
    assert outlasted >= 2
