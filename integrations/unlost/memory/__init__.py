"""Tiered memory: a working context, a FIFO queue and a recursive summary, over the tape."""
