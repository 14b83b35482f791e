"""Rounds the replay's figures. The terminal and the page both show the texts that are made here."""


def share(part: int, total: int) -> str:
    """A whole percentage. Only none is 0%, and only all is 100%."""
    if part == 0:
        return "0%"
    percent = round(100 * part / total)
    if percent == 0:
        return "<1%"
    if percent == 100 and part < total:
        return ">99%"
    return f"{percent}%"


def percent_change(before: int, after: int) -> int:
    """By how many whole percent `after` is higher. It is negative if `after` is lower."""
    return round(100 * (after - before) / max(before, 1))


def change(before: int, after: int) -> str:
    percent = percent_change(before, after)
    if percent:
        return f"{percent:+}%"
    return "same" if before == after else "about the same"
