"""What the prompts are like: how well they cache, and which hard conversations they survive."""

import sys
from itertools import chain, pairwise, takewhile
from statistics import fmean

from tests.benchmarks import judge
from tests.benchmarks.chats import BUDGET, Summarizer, chinese, encode, english, tokens, tool_turn
from tests.benchmarks.timing.cells import Unfinished, together
from tests.benchmarks.timing.contestants import CONTESTANTS, UnlostInMemory
from tests.benchmarks.timing.reporting import field, grid

ALLOWANCE = 60
FILLING = 30
"""The first prompts, in which the window is still filling, are left out of reuse and fill."""
HARD_CHATS = """\
- `English` and `Chinese` are ordinary chats in those languages.
- `calls` has parallel tool calls.
- `result` has a tool result of 30,000 words.
- `down` has a summarizer that always fails.
- `verbose` has a summarizer that writes more than the budget holds.
- `tokens` has the tokenizer's special tokens in its text."""
COMPARED = {name: kind for name, kind in CONTESTANTS.items() if kind is not UnlostInMemory}


async def prompts(contestant, messages, said):
    """Add the messages one at a time, also to `said`, and yield the prompt wherever a model would be called."""
    for message, following in pairwise([*messages, {}]):
        said.append(message)
        await contestant.add(contestant.native(message))
        if message["role"] != "assistant" and following.get("role") != "tool":
            yield [contestant.plain(sent) for sent in await contestant.prompt()]


async def _reuse(kind, path, messages):
    summarizer, previous, turns = Summarizer(), [], []
    async for prompt in prompts(kind(path, summarizer), english(messages), []):
        sent = [token for message in prompt for token in (message["role"], *encode(message["content"] or ""))]
        same = takewhile(bool, (old == new for old, new in zip(previous, sent, strict=False)))
        turns.append((sum(same), len(sent), sum(map(tokens, prompt))))
        previous = sent
    reused, lengths, sizes = zip(*turns[FILLING:], strict=True)
    return 100 * sum(reused) / sum(lengths), 100 * fmean(sizes) / BUDGET, summarizer.calls


def _unreachable(prompt):
    raise ConnectionError("the summarizer is down")


def scenarios(length):
    special = [
        {"role": "user", "content": "Is <|endoftext|> like <|im_start|> or <|endofprompt|>?"},
        {"role": "assistant", "content": "All three are special tokens, and <|endoftext|> ends a document."},
    ]
    parallel = chain.from_iterable(tool_turn(number, calls=3, words=150) for number in range(length // 10))
    return {
        "English": (english(length), Summarizer()),
        "Chinese": (chinese(length), Summarizer()),
        "calls": (parallel, Summarizer()),
        "result": (chain(english(40), tool_turn(0, calls=1, words=30_000), english(10, seed=1)), Summarizer()),
        "down": (english(length), _unreachable),
        "verbose": (english(length), Summarizer(words=3000)),
        "tokens": (chain(special, english(length)), Summarizer()),
    }


async def _survive(kind, path, messages, summarizer):
    """The faults of the prompts, and whether the history is whole."""
    contestant, found, said = kind(path, summarizer), set(), []
    try:
        async for prompt in prompts(contestant, messages, said):
            found.update(judge.faults(prompt, said, BUDGET, tokens))
    except Exception as error:
        found.add(f"raised {type(error).__name__}")
    return sorted(found), judge.is_whole(map(contestant.plain, await contestant.history()), said)


def _hard_chats(run, name, kind):
    """The chats with a faulty prompt, and how many were kept whole. Each fault is printed."""
    cases, failed, whole = scenarios(run.size(140, 70)), [], 0
    cells = [(kind, run.folder / f"{kind.__name__}-{case}.db", *setup) for case, setup in cases.items()]
    for case, result in zip(cases, together(ALLOWANCE, _survive, cells), strict=True):
        faults, kept = ([str(result)], False) if isinstance(result, Unfinished) else result
        whole += kept
        if faults:
            failed.append(case)
            print(f"{name}, {case}: {', '.join(faults)}", file=sys.stderr)
    return ", ".join(failed) or "none", whole


def section(run):
    messages = run.size(600, 80)
    cells = [(kind, run.folder / f"reuse-{kind.__name__}.db", messages) for kind in COMPARED.values()]
    rows = {
        name: [*(field(result, index) for index in range(3)), *_hard_chats(run, name, kind)]
        for (name, kind), result in zip(COMPARED.items(), together(ALLOWANCE, _reuse, cells), strict=True)
    }
    yield "Can a provider cache the prompts, and do they stay valid in hard chats?"
    yield grid("Memory", ["Reuse, %", "Fill, %", "Summaries", "Hard chats failed", "Histories whole"], rows)
    yield (
        f"The first three columns are from one chat of {messages // 2} turns. Reuse is the share of the tokens that "
        "repeat the start of the previous prompt, which a cache could hold. Fill is the share of the budget that is "
        f"used. Both are counted from turn {FILLING}. Summaries is the number of calls to the summarizer."
    )
    yield "The last two columns are from seven hard chats:"
    yield HARD_CHATS
    yield (
        "A chat fails if building a prompt raises an error, or if a prompt is over the budget, has its roles in a "
        "wrong order (such as the assistant first), parts a tool call from its result, or lacks the question or the "
        "newest result. A history is whole if every message can be read back at the end, without a checkpointer."
    )
