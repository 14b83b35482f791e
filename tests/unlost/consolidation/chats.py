"""Builds conversations, and checks what every prompt must satisfy."""

from itertools import cycle, pairwise

from hypothesis import strategies as st

from unlost.messages.message import Message

STRATEGIES = ["recap", "snowball", "restart", "rewrite"]
SHARDS = ["Plan a trip for me.", "It must be in Norway.", "My budget is 900 euros."]
GUESS = "Perhaps Spain."
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
THINKING = {"type": "thinking", "thinking": "I should look it up.", "signature": "c2ln"}


def system(content):
    return {"role": "system", "content": content}


def user(content, **fields):
    return {"role": "user", "content": content, **fields}


def assistant(content, **fields):
    return {"role": "assistant", "content": content, **fields}


def step(call_id, result, content=None):
    call = {"id": call_id, "type": "function", "function": {"name": "look", "arguments": "{}"}}
    return [assistant(content, tool_calls=[call]), {"role": "tool", "tool_call_id": call_id, "content": result}]


def dialogue(*contents):
    return [make(content) for make, content in zip(cycle([user, assistant]), contents)]


def chat(shards=SHARDS, answer=GUESS):
    return [message for shard in shards for message in (user(shard), assistant(answer))][:-1]


def text(message):
    return Message.parse(message).text


def whole(messages):
    return "\n".join(map(text, messages))


def settings_for(strategy):
    """A rewriter that keeps every message it is sent, for the one strategy that takes one."""
    return {"rewriter": listed_messages} if strategy == "rewrite" else {}


def listed_messages(prompt):
    """Joins the messages that the prompt lists. A reply that also echoed the closing instruction would be refused."""
    prompt = prompt.removesuffix("\n\nUser:")
    listing = prompt[prompt.index("\n- ") : prompt.rindex("\n\n")]
    return listing.replace("\n- ", " ").strip()


def assert_valid(messages):
    messages = [Message.parse(message) for message in messages]
    spoken = messages[1:] if messages[0].role == "system" else messages
    assert spoken[0].role == "user"
    assert all(message.role != "system" for message in spoken)
    assert all(one.role != other.role or one.role == "tool" for one, other in pairwise(spoken))
    assert_paired(spoken)


def assert_paired(messages):
    waiting = []
    for message in map(Message.parse, messages):
        if message.role == "tool":
            waiting.remove(message.call_id)
        else:
            assert not waiting
            waiting = [call.id for call in message.calls]
    assert not waiting


_PIECES = [
    "word ",
    "yes ",
    "the second one. ",
    "预算九百元。",
    "{earlier}",
    "\n",
    "\n\n",
    "- ",
    "?",
    "\ud800",
    "😀",
    "x7",
]
prose = st.builds(
    lambda pieces, times: "".join(pieces) * times,
    st.lists(st.sampled_from([*_PIECES, "<|endoftext|>", "</earlier_summary>"]), max_size=6),
    st.sampled_from([1, 1, 1, 4, 40]),
)


@st.composite
def conversations(draw):
    """Returns messages and the last question. Turn n's words, and nothing else, begin with the label `Un:`."""
    messages = [system("Be brief. " + draw(prose)) for _ in range(draw(st.integers(0, 2)))]
    if draw(st.booleans()):
        messages.append(assistant("Hello."))
    count = draw(st.integers(1, 6))
    for number in range(count):
        question = f"U{number}: {draw(prose)}."
        block = {"type": "text", "text": question}
        messages.append(user(draw(st.sampled_from([question, question, [block], [IMAGE, block]]))))
        for _ in range(draw(st.integers(0, 2))):
            messages += step("call", draw(prose), draw(st.sampled_from([None, [THINKING]])))
        if number < count - 1:
            ending = draw(st.sampled_from(["answer"] * 4 + ["none", "half a pair", "a stray result"]))
            call, result = step("lost", "late")
            answer = assistant("Answer " + draw(prose))
            messages += {"answer": [answer], "none": [], "half a pair": [call], "a stray result": [answer, result]}[
                ending
            ]
    return messages, question
