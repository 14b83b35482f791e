"""What a replay assumed, and what its figures leave out."""

from unlost.reports.replay.bills import CACHES
from unlost.reports.replay.figures import percent_change, share
from unlost.reports.replay.tally import Tally
from unlost.text.plurals import counted


def notes_on(tally: Tally) -> list[str]:
    notes = [
        _uncompared_turns(tally),
        _batched_trimming(tally),
        _passages(tally),
        _missing_tool_schemas(tally),
        _prices(tally),
        _cache_lifetime(tally),
    ]
    return [note for note in notes if note]


def _uncompared_turns(tally: Tally) -> str | None:
    if tally.compared in (0, tally.turns):
        return None
    return f"The details and bills are of the {counted(tally.compared, 'turn')} that both trimming and unlost can send."


def _batched_trimming(tally: Tally) -> str | None:
    """Much of what unlost saves comes from evicting in batches, which an app can also do without it."""
    if tally.tokens["batched"] == tally.tokens["trimmed"]:
        return None
    automatic, breakpoints = (_against_unlost(tally, cache) for cache in CACHES)
    note = (
        "Trimming can also drop half of the history at a time, so that the cache is read more often. Its bill is then "
        f"{automatic} unlost's with an automatic cache, and {breakpoints} it with breakpoints."
    )
    if tally.details_used:
        note += f" It then keeps {share(tally.details_in_prompt['batched'], tally.details_used)} of the details."
    return note


def _against_unlost(tally: Tally, cache: str) -> str:
    percent = percent_change(tally.bill["unlost", cache], tally.bill["batched", cache])
    if percent == 0:
        return "level with"
    return f"{percent}% above" if percent > 0 else f"{-percent}% below"


def _passages(tally: Tally) -> str:
    if tally.app.passage_tokens:
        return (
            f"A question with no recorded passages is sent with {tally.app.passage_tokens:,} tokens of placeholder "
            "text in their place."
        )
    if tally.turns_with["app_text"]:
        return (
            f"In {counted(tally.turns_with['app_text'], 'turn')}, the question is sent with the retrieved passages or "
            "the template's text that were recorded with it."
        )
    return (
        "No retrieved passages were added to the recorded messages. If your app adds some to each question, give their "
        "size with --passage-tokens."
    )


def _missing_tool_schemas(tally: Tally) -> str | None:
    if tally.app.tools or not tally.turns_with["tool_call"]:
        return None
    return "The history has tool calls, but the tools' schemas were not counted. Give them with --tools."


def _prices(tally: Tally) -> str | None:
    if not tally.compared:
        return None
    prices = tally.app.cache_prices
    return (
        f"Bills are in uncached input tokens. Reading a cached token costs {prices.read:g} (--cache-read), writing one "
        f"at a breakpoint costs {prices.write:g} (--cache-write), and a prefix is cached from {prices.min_tokens:,} "
        "tokens (--cache-min-tokens)."
    )


def _cache_lifetime(tally: Tally) -> str | None:
    if not tally.timed_pauses:
        if not tally.untimed_pauses:
            return None
        return "The history has no times, so the bills assume that the cache never expires."
    minutes = tally.app.cache_minutes
    note = (
        f"The cache expires after {minutes:g} {'minute' if minutes == 1 else 'minutes'} (--cache-minutes), which "
        f"happened in {tally.expiries:,} of the {counted(tally.timed_pauses, 'pause')} between turns."
    )
    if tally.untimed_pauses:
        note += f" It is assumed to outlast the {counted(tally.untimed_pauses, 'pause')} without recorded times."
    return note
