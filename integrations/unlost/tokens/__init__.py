"""Token counting."""

from unlost.tokens.counter import TokenCounter, Tokenizer, counter_for

__all__ = ["TokenCounter", "Tokenizer", "counter_for"]
