"""What the prompts are like: how well they cache, and which hard conversations they survive."""

from collections import Counter
from itertools import chain, pairwise, takewhile
from statistics import fmean

from tests.benchmarks import judge
from tests.benchmarks.chats import BUDGET, Summarizer, chinese, encode, english, tokens, tool_turn
from tests.benchmarks.timing.cells import Unfinished, together
from tests.benchmarks.timing.contestants import CONTESTANTS, DEFAULT
from tests.benchmarks.timing.reporting import field, grid, verdict, wins

ALLOWANCE = 60
FILLING = 30
"""The first prompts, in which the window is still filling, are left out of reuse and fill."""
COMPARED = {name: kind for name, kind in CONTESTANTS.items() if "in memory" not in name}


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


def reuse_section(run):
    messages = run.size(600, 80)
    cells = [(kind, run.folder / f"reuse-{kind.__name__}.db", messages) for kind in COMPARED.values()]
    results = dict(zip(COMPARED, together(ALLOWANCE, _reuse, cells), strict=True))
    columns = ["Prefix reuse, %", "Budget fill, %", "Summarizer calls"]
    rows = {name: [field(result, index) for index in range(3)] for name, result in results.items()}
    yield (
        f"{messages // 2} turns, of which the first {FILLING} count only for summarizer calls. Reuse is the share of "
        "prompt tokens that repeat the start of the previous prompt, which is what a provider's cache can serve. Fill "
        "is the mean share of the budget that is used. Read them together: a nearly empty prompt is easy to reuse. "
        "Recalled messages change with each question, so recall costs reuse. No calls means no summary."
    )
    yield grid("Contestant", columns, rows)
    shares, calls = ({name: values[part] for name, values in rows.items()} for part in (slice(2), slice(2, 3)))
    won = [*wins("higher", columns[:2], shares, DEFAULT, higher=True), *wins("fewer", columns[2:], calls, DEFAULT)]
    yield verdict(DEFAULT, won)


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
        "parallel tool calls": (parallel, Summarizer()),
        "a huge result": (chain(english(40), tool_turn(0, calls=1, words=30_000), english(10, seed=1)), Summarizer()),
        "summarizer down": (english(length), _unreachable),
        "verbose summarizer": (english(length), Summarizer(words=3000)),
        "special-token text": (chain(special, english(length)), Summarizer()),
    }


async def _survive(kind, path, messages, summarizer):
    """How many prompts had each fault, and whether the history is whole."""
    contestant, found, judged, said = kind(path, summarizer), Counter(), 0, []
    try:
        async for prompt in prompts(contestant, messages, said):
            found.update(judge.faults(prompt, said, BUDGET, tokens))
            judged += 1
        problems = [f"{fault} in {count} of {judged}" for fault, count in sorted(found.items())]
    except Exception as error:
        problems = [f"raised {type(error).__name__}"]
    return problems, judge.is_whole(map(contestant.plain, await contestant.history()), said)


def scenario_section(run):
    length, sound, whole, notes = run.size(140, 70), {}, {}, []
    for name, kind in COMPARED.items():
        cases = scenarios(length)
        cells = [(kind, run.folder / f"{kind.__name__}-{n}.db", *case) for n, case in enumerate(cases.values())]
        results = together(ALLOWANCE, _survive, cells)
        results = [([str(result)], False) if isinstance(result, Unfinished) else result for result in results]
        sound[name], whole[name] = [not problems for problems, _ in results], [kept for _, kept in results]
        notes += [
            [name, case, "; ".join(problems)] for case, (problems, _) in zip(cases, results, strict=True) if problems
        ]
    yield (
        f"Conversations of up to {length + 2} messages are replayed. The prompt is judged wherever a model would be "
        "called. It must fit the budget; have at most one system message, first, then a user turn, and not end on the "
        "assistant's; keep each tool call with its result; and hold the question and the newest result. The huge "
        "result has 30,000 words, and the verbose summarizer writes 3,000 whatever it is asked. Nothing is lost if the "
        "contestant, or the list that it works on, still gives back every message. A LangGraph checkpointer's older "
        "checkpoints, which are not used here, would hold what the middleware removes. Some providers accept a prompt "
        "that starts on the assistant's turn, which counts as invalid roles here."
    )
    totals = {name: [f"{sum(part[name])} of {len(cases)}" for part in (sound, whole)] for name in COMPARED}
    yield grid("Scenarios", ["Every prompt sound", "Nothing lost"], totals)
    marks = {name: ["yes" if held else "no" for held in values] for name, values in sound.items()}
    yield grid("Every prompt sound", cases, marks)
    if notes:
        yield "\n".join(f"- {name}, {case}: {problems}." for name, case, problems in notes)
    won = wins("sound prompts", cases, sound, DEFAULT, True), wins("nothing lost", cases, whole, DEFAULT, True)
    yield verdict(DEFAULT, chain(*won))
