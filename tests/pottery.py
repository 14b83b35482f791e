"""A small corpus with a keyword search, for tests of both history-aware retrievers."""

from unlost.text.terms import telling_terms

PASSAGES = [
    "The kiln gets as hot as 1,200 degrees.",
    "The kiln is electric, and costs 4 euros an hour.",
    "Our electric van is electric, and makes shorter trips.",
    "Weaving classes start in May.",
    "Weaving classes meet upstairs.",
    "Shorter days make the garden close early.",
]
ASKED, ANSWER = "How hot does the kiln get?", "The kiln gets very hot."


def search(query):
    """The two best passages with their scores, which grow with the query's length as BM25's do."""
    wanted = set(telling_terms(query))
    scored = [(text, float(len(wanted.intersection(telling_terms(text))))) for text in PASSAGES]
    return sorted(scored, key=lambda pair: -pair[1])[:2]
