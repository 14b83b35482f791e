"""The sentence that a replay's report begins with."""

from typing import NamedTuple

from unlost.reports.replay.bills import CACHES
from unlost.reports.replay.figures import percent_change, share
from unlost.reports.replay.tally import Tally
from unlost.text.plurals import counted

_LEAST_GAP = 0.01
"""Two shares of the details that are closer than this count as a tie."""
_FEW_DETAILS = 20
"""With fewer details than this, percentages would look surer than they are, so the verdict gives the counts."""


class _Finding(NamedTuple):
    """One clause of the verdict. If it both wins and loses, the outcome depends on the app."""

    clause: str
    wins: bool = False
    loses: bool = False


def verdict(tally: Tally) -> str:
    if tally.turns_with["failed"] == tally.turns_with["failed_with_trimming"] == tally.turns:
        return "unlost would not help: no turn fits the window, with unlost or with trimming."
    if not tally.turns_with["changed"]:
        return "unlost would make no difference: every turn fits the window, and none is shortened or restated."

    findings = [_details(tally), _bill(tally)] if tally.compared else []
    findings += _turns_that_fit_one_way(tally)
    wins = any(finding.wins for finding in findings)
    loses = any(finding.loses for finding in findings)
    if wins and loses:
        opening = "unlost both wins and loses against trimming"
    elif wins:
        opening = "unlost beats trimming"
    elif loses:
        opening = "unlost loses to trimming"
    else:
        opening = "unlost does no better than trimming"
    return f"{opening}: {_joined([finding.clause for finding in findings])}."


def _details(tally: Tally) -> _Finding:
    used = tally.details_used
    if not used:
        return _Finding("no reply used a detail from an earlier message")
    ours = tally.details_in_prompt["unlost"]
    theirs = tally.details_in_prompt["trimmed"]
    if ours == theirs == used:
        return _Finding("both keep every earlier detail that the replies used")

    gap = (ours - theirs) / used
    figures = f"({share(ours, used)} against {share(theirs, used)})"
    if used < _FEW_DETAILS:
        figures = f"({ours} against {theirs}, of only {used})"
    if gap >= _LEAST_GAP:
        return _Finding(f"it keeps more of the earlier details that the replies used {figures}", wins=True)
    if gap <= -_LEAST_GAP:
        return _Finding(f"it keeps fewer of the earlier details that the replies used {figures}", loses=True)
    return _Finding(f"it keeps about as many of the earlier details that the replies used {figures}")


def _bill(tally: Tally) -> _Finding:
    """The replay does not know which cache the app has, if any, so the clause covers all three bills."""
    changes = [percent_change(tally.tokens["trimmed"], tally.tokens["unlost"])]
    changes += [percent_change(tally.bill["trimmed", cache], tally.bill["unlost", cache]) for cache in CACHES]
    best, worst = min(changes), max(changes)
    if best == worst == 0:
        return _Finding("the input bill is about the same")
    if best >= 0:
        return _Finding(f"its input bill is {_range(best, worst)} higher", loses=True)
    if worst <= 0:
        return _Finding(f"its input bill is {_range(-worst, -best)} lower", wins=True)
    clause = f"its input bill is between {-best}% lower and {worst}% higher, depending on the cache"
    return _Finding(clause, wins=True, loses=True)


def _turns_that_fit_one_way(tally: Tally) -> list[_Finding]:
    findings = []
    gained = tally.turns_with["fits_only_with_unlost"]
    lost = tally.turns_with["fits_only_with_trimming"]
    neither = tally.turns_with["failed"] - lost
    if gained:
        findings.append(_Finding(f"it can send {counted(gained, 'turn')} that trimming cannot", wins=True))
    if lost:
        findings.append(_Finding(f"it cannot send {counted(lost, 'turn')} that trimming can", loses=True))
    if neither:
        findings.append(_Finding(f"neither can send {counted(neither, 'turn')}"))
    return findings


def _range(low: int, high: int) -> str:
    if low == high:
        return f"{low}%"
    return f"up to {high}%" if low == 0 else f"{low}% to {high}%"


def _joined(clauses: list[str]) -> str:
    *first, last = clauses
    return ", ".join([*first, f"and {last}"]) if first else last
