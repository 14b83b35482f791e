"""What hosted models accept, how they count, and what they charge.

An adapter describes its model as a `Target` (`target.py`). `rules.py` then applies the rules that such a model needs,
each of which lives in its provider's file.
"""
