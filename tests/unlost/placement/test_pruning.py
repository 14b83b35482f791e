import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import unlost
from unlost.placement.passages import Passage
from unlost.placement.placer import Placer
from unlost.placement.segments import join_segments, segments_of

ROWS = [(f"pot{number}", str(number * 7)) for number in range(40)]
TABLES = {
    "| Item | Price |\n| --- | ---: |\n": "| {} | {}. Sold |\n",
    "Item | Price\n": "{} | {}\n",
    "Item,Price\r\n": '{},"{},00"\r\n',
    "Item;Price\n": "{};{},50\n",
    "Item\tPrice\n": "{}\t{}\n",
}


def holds(word):
    return lambda query, texts: [10.0 * (word in text) for text in texts]


def sent(passages, query="q", **options):
    passages = [Passage(one) if isinstance(one, str) else one for one in passages]
    return [row.text for row in Placer(order="best-first", **options).arrange(passages, query).kept]


@pytest.mark.parametrize("options", [{"max_tokens": 45}, {"scorer": holds("pot23"), "prune": 1}])
@pytest.mark.parametrize(("header", "row"), TABLES.items())
def test_a_table_keeps_its_header_and_whole_rows(header, row, options):
    rows = [row.format(*cells) for cells in ROWS]
    [text] = sent(["Our prices are below.\n\n" + header + "".join(rows)], "What is the price of pot23?", **options)
    body = text.partition(header)[2].splitlines()
    assert rows[23].rstrip() in body and set(body) <= {"…", *map(str.rstrip, rows)}


@pytest.mark.parametrize("ending", ["", "\n"])
def test_an_html_table_keeps_its_header_and_its_end(ending):
    rows = "".join(f"<tr><td>{name}</td><td>{price}</td></tr>{ending}" for name, price in ROWS)
    header = f"<table><tr><th>Item</th><th>Price</th></tr>{ending}"
    [text] = sent([f"{header}{rows}</table>"], scorer=holds("pot23"), prune=1)
    assert text.split() == f"{header}… <tr><td>pot23</td><td>161</td></tr>{ending}… </table>".split()


@pytest.mark.parametrize("line", ["    fire(kiln)", "    fire(kiln, " + "hot, " * 100 + ")"])
def test_code_keeps_its_fences(line):
    steps = [f"    step{number}()  # Go. On." for number in range(30)]
    [text] = sent(["\n".join(["Do this.", "```python", *steps, line, *steps, "```", "Done."])], "fire", max_tokens=30)
    inside = text.partition("```python\n")[2].partition("\n```")
    assert "\n    fire(kiln" in inside[0] and inside[1] and text.count("```") == 2


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Clay is old. Ada came. She sat. She lit the kiln. Rain fell.", "… Ada came. … She lit the kiln. …"),
        ("Clay is old. The kiln is free. However, not on Mondays.", "… The kiln is free. However, not on Mondays."),
        ("# Studio\n## Rent\nCheap.\n## Tools\nA wheel. A kiln.", "# Studio\n…\n## Tools\n… A kiln."),
        ("Studio\nHello. Never touch:\n1. wet pots\n2. the kiln\nBye.", "Studio\n… Never touch:\n…\n2. the kiln\n…"),
        ("陶土很老。艾达来了。她点燃了kiln。下雨了。", "… 艾达来了。她点燃了kiln。…"),
    ],
)
def test_a_sentence_keeps_what_it_depends_on(text, expected):
    assert sent([text], scorer=holds("kiln"), prune=2) == [expected]


def test_pruning_is_explained_and_its_sentences_are_scored_once_under_their_title():
    asked = []

    def scorer(query, texts):
        asked.append(texts)
        return holds("kiln")(query, texts)

    passages = [Passage("Rain fell."), Passage("Clay is old. A kiln is hot.", title="Pots"), Passage("A kiln.")]
    placement = Placer(scorer=scorer, prune=2).arrange(passages, "q")
    assert [(row.text, row.fate, row.reason) for row in placement.passages] == [
        ("… A kiln is hot.", "trimmed", "pruned"),
        ("A kiln.", "kept", ""),
        ("Rain fell.", "dropped", "pruned"),
    ]
    assert len(asked) == 2 and "Title: Pots\nA kiln is hot." in asked[1]


def test_a_scorer_also_chooses_what_fits_a_limit():
    text = "The oven question is old. Rain fell all day. A kiln is hot. Snow came later on."
    assert sent([text], "oven", max_tokens=7, tokenizer=str.split) == ["The oven question is old. …"]
    assert sent([text], "oven", max_tokens=7, tokenizer=str.split, scorer=holds("kiln")) == ["… A kiln is hot. …"]


@pytest.mark.parametrize("good_calls", [0, 1])
def test_nothing_is_pruned_when_the_scorer_fails(good_calls, caplog):
    answers = iter([[1.0]] * good_calls)
    assert sent(["Clay is old. A kiln."], scorer=lambda query, texts: next(answers, []), prune=0) == [
        "Clay is old. A kiln."
    ]
    assert caplog.text.count("The scorer failed") == 1


@pytest.mark.parametrize(("options", "fix"), [({"prune": 2}, "pass scorer="), ({"prune": True}, "pass a number")])
def test_a_bad_setting_names_its_fix(options, fix):
    with pytest.raises(unlost.ConfigurationError, match=fix):
        Placer(**options)


PARTS = ["```", "\n", "\r\n", " ", "| a | b |", "| --- | --- |", "a,b", "# H", "- x", "It is. ", "But no:", "A kiln. "]
texts = st.lists(st.sampled_from([*PARTS, "<table>", "<tr>", "</table>"]) | st.text(max_size=3), max_size=30).map(
    "".join
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(texts, st.integers(1, 40))
def test_any_text_is_split_without_loss_and_pruned_to_its_own_words(text, limit):
    pieces = segments_of(text)
    assert "".join(piece.text for piece in pieces) == text
    assert join_segments(pieces, range(len(pieces))).strip() == text.strip()
    for short in sent([text], scorer=holds("kiln"), prune=1, max_tokens=limit):
        assert unlost.TokenCounter().text(short) <= limit
        assert all(part.strip() in text for part in short.split("…"))
