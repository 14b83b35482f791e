"""Restates what a user said over several turns as one request.

`applying.py` is the entry point. It asks each policy (`policy.py`) whether it is due, makes a plan (`planning.py`), and
has a strategy (`auto.py`, `strategies.py`) carry out as much of that plan as fits.
"""
