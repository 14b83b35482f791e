"""Writes a number with its noun, such as "1 turn" or "2,000 turns"."""


def counted(count: int, noun: str) -> str:
    ending = "" if count == 1 else "s"
    return f"{count:,} {noun}{ending}"
