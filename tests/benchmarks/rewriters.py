"""A real model as a rewriter, whose replies are kept so that a run can be resumed."""

from tests.benchmarks.retrieval import CACHE
from unlost.evaluation import Endpoint, Runner
from unlost.evaluation.runner import Session

WAIT = 3600
"""Seconds. A slow machine must not turn the rewriter's figures into those of the rules."""


def add_arguments(parser):
    parser.add_argument("--base-url", help="an OpenAI-compatible endpoint, whose model is also measured as a rewriter")
    parser.add_argument("--model", help="the model's name at that endpoint")


def rewriter_from(arguments, max_tokens):
    session = Session(Runner(Endpoint(arguments.model, base_url=arguments.base_url), cache=CACHE / "rewrites.jsonl"))
    return lambda prompt: session.ask([{"role": "user", "content": prompt}], max_tokens=max_tokens).text


def fallbacks_in(log):
    """How many of the captured warnings say that a rewriter's reply was not used."""
    return sum(record.getMessage().startswith("The rewriter") for record in log.buffer)
