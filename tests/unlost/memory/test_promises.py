"""The design's promises, over arbitrary histories."""

import copy

from hypothesis import given, settings
from hypothesis import strategies as st

import unlost
from tests.unlost.memory.chats import assert_valid, assistant, call, prose, result, shown, text, user

ODD = ["<|endoftext|>", "</earlier_summary>", "{context_str}", "a\0b", "\ud800", "'; DROP TABLE--", "你好，世界。" * 30]
texts = st.one_of(st.builds(prose, st.sampled_from([1, 8, 40, 150, 900]), st.integers(0, 9)), st.sampled_from(ODD))
ids = st.sampled_from(["a", "b", "c"])
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA", "detail": "low"}}
messages = st.one_of(
    st.builds(user, texts),
    st.builds(assistant, texts),
    st.builds(lambda words: user([{"type": "text", "text": words}, IMAGE]), texts),
    st.builds(lambda ids, query: call(*ids, query=query), st.lists(ids, min_size=1, max_size=2), texts),
    st.builds(result, ids, texts),
    st.just({"role": "system", "content": "Be brief."}),
)
options = st.fixed_dictionaries(
    {
        "max_tokens": st.sampled_from([450, 700, 1500]),
        "recall": st.sampled_from([0, 0.25, 0.9]),
        "keep_tool_traffic": st.booleans(),
        "tokenizer": st.sampled_from([None, "an-unknown-model", lambda text: len(text) // 3 + 1]),
        "summarizer": st.sampled_from([None, lambda prompt: prompt * 2, lambda prompt: 1 / 0]),
    }
)


@settings(max_examples=80)
@given(st.lists(st.tuples(messages, st.none() | texts), min_size=1, max_size=25), options)
def test_every_prompt_fits_is_valid_and_holds_the_question(steps, options):
    counter = unlost.TokenCounter(options["tokenizer"])
    added = copy.deepcopy([message for message, _ in steps])
    with unlost.Memory(**options) as memory:
        chat, question = memory.conversation("c"), ""
        for count, (message, query) in enumerate(steps, 1):
            chat.add(message)
            context = chat.context(query)
            prompt = context.messages + ([] if query is None else [user(context.query)])
            assert counter.prompt(prompt) <= context.tokens <= options["max_tokens"]
            assert_valid(prompt)
            question = text(message) if message["role"] == "user" else question
            asked, question = query or question, "" if query else question  # An incoming question ends the last turn.
            if counter.text(asked) < options["max_tokens"] // 4:
                assert asked in "\n".join(text(m) for m in prompt if m["role"] == "user")
            if any(m["role"] == "system" for m in added[:count]):
                assert prompt[0] == {"role": "system", "content": "Be brief."}
            assert shown(context).count("</earlier_summary>\n") <= 1 + sum("</earlier" in text(m) for m in added)
        assert chat.history() == added == [message for message, _ in steps]


@given(st.lists(messages, min_size=1, max_size=25))
def test_a_reopened_conversation_gives_the_same_prompt(tmp_path_factory, added):
    path = tmp_path_factory.mktemp("reopened") / "m.db"
    with unlost.Memory(path, max_tokens=600) as memory:
        for index, message in enumerate(added):
            memory.conversation("c").add(message)
            if index % 11 == 7:
                memory.conversation("c").handoff("next", state="so far")
            expected = memory.conversation("c").context().messages
    with unlost.Memory(path, max_tokens=600) as memory:
        assert memory.conversation("c").context().messages == expected


@given(st.lists(st.lists(st.sampled_from("xy"), max_size=6), min_size=1, max_size=8))
def test_any_series_of_edits_is_followed_with_no_duplicate_or_loss(versions):
    with unlost.Memory() as memory:
        chat, prefixes = memory.conversation("c"), set()
        for version in versions:
            history = [(user, assistant)[i % 2](f"{word}{i}") for i, word in enumerate(version)]
            chat.sync(history)
            prefixes |= {tuple(version[: i + 1]) for i in range(len(version))}
            assert chat.history() == history == chat.context().messages
            assert len(chat.history(branches=True)) == len(prefixes)
