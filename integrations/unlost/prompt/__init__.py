"""The typed prompt: what it is made of, what gives way when it is too large, and how it becomes messages.

Start reading at `prompt.py`, then `fitting.py` and `rendering.py`.
"""
