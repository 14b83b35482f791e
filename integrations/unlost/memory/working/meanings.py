"""What a note's words show of its subject, and of whether it replaces an earlier one."""

from unlost.memory.working.patterns import AGE, ALLOWED, ATTRIBUTE, EMPLOYER, FINE, FORGET, HOME, JOB, LANGUAGES, NAME
from unlost.memory.working.rules import any_of

_REPLYING = r"(?:answer|repl|respon|speak|talk|switch|back to|contest|répond|antwo|rispond|отвеча)"
TOPICS = {
    "instruction": {
        "language": any_of(
            rf"{_REPLYING}.*\b(?:{LANGUAGES})\b",
            rf"\b(?:always|now on,?) (?:use|write in) (?:{LANGUAGES})\W*$",
            rf"\b(?:{LANGUAGES}) {FINE}",
            r"(?:中文|英文|英语|日语|日本語|英語).*(?:回答|回复|答え)",
        ),
        "address": any_of(r"(?<!never )(?<!n't )(?<!not )\b(?:call me|address me as|refer to me as)\b"),
        "length": any_of(rf"^(?=.*{_REPLYING}).*\b(?:brief(?:ly)?|short|concise(?:ly)?|long|detailed|in detail)\b"),
        "units": any_of(r"\b(?:metric|imperial)\b"),
        "temperature": any_of(r"\b(?:celsius|fahrenheit)\b"),
        "indentation": any_of(r"\buse (?:tabs|(?:\w+ )?spaces)\b"),
        "currency": any_of(r"\b(?:prices|costs|amounts) in \w+"),
    },
    "fact": {
        "home": any_of(HOME),
        "name": any_of(NAME),
        "job": any_of(JOB),
        "employer": any_of(EMPLOYER),
        "age": any_of(AGE),
    },
}
"""Things that have one value at a time, so that a new statement of one replaces the last."""
NAMED = any_of(ATTRIBUTE)
WITHDRAWAL = any_of(FORGET, ALLOWED)
"""Takes back what was said about the words in its group."""
CONDITION = any_of(r"\b(?:when(?:ever)?|if|unless|except|(?:every|each) time|about|for(?! the rest))\b([^,.]*)")
COMPOUND = any_of(r"\w(?:,| and| but| with| because| y| et| und| e| и) +(?!please\b)\w.{6}|[，、;]")
REVERSAL = any_of(r"\b(?:instead|rather than|no longer|any ?more|stop)\b")
NEGATION = any_of(r"\b(?:never|not|no|stop|nunca|jamais|nie|niemals|никогда)\b|n't|不要")
FRAMING = any_of(
    r"^\w+, |\b(?:always|never|from now on|going forward|actually|instead|rather|no longer|any ?more|stop|need|"
    r"feel free),?(?!\w)"
)
"""Words that say when a statement holds, and not what it is about."""
