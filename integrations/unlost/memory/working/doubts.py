"""Signs that a sentence is not the user's own, is not true, or is not meant to last."""

from unlost.memory.working.rules import any_of

PASTED = any_of(
    r"\b(?:translat|summari[sz]|rewrit|rephras|proofread|correct|review|edit|analy[sz]|classif|traduc|tradui|übersetz)"
    r"[^.:?\n]{0,80}:",
    r"\b(?:context|passages?|documents?|sources?|excerpts?|articles?|e-?mails?|letter|text|transcript|results?|page|"
    r"draft|essay|story|prompt|following|below|output|log|observation|message|manual|policy)\b[^.:?\n]{0,60}:(?!\d|//)",
    r"\bcontext information is below|(?:翻译|总结|润色)[^。：\n]{0,30}[:：]",
)
"""What follows one of these is someone else's text."""

REPORTED = any_of(
    r"\b(?:suppose|imagine|pretend|(?<!must )(?<!have to )say|(?<!\bI )said|says|saying|assume|assuming|as though|"
    r"whether|wish|thinks|believes|dreamt|dreamed|tell (?:him|her|them)|(?:starts?|begins?|ends?) with)"
    r"(?: that)?(?:,[^,]{1,40},)? (?:I|we|my)\b",
    r"\b(?!I\b)\w+ (?:said|says|wrote|writes|told (?:me|us))\b[,:]",
)
"""What follows one of these in a sentence is someone's words or thoughts."""
CONDITIONAL = any_of(
    r"\bif (?:I|we|my)\b",
    r"\b(?:when|once|until|any chance) (?:I(?: am|'m| live| work)|we live)\b(?!.*\bI\b)",
    r"^(?:for (?:example|instance)|e\.g\.)",
)
"""What follows one of these in a sentence may be an instruction, but is no fact."""
FICTION = any_of(
    r"(?:^|[.!?:,\n]\s*|\b(?:let's|let us|please|now|you to|can you) )"
    r"(?:pretend|imagine|suppose|supposing|role-? ?play|play (?:a game|the (?:role|part)))\b",
    r"\b(?:hypothetical(?:ly)?|let's say|(?:stay|remain) in character|for the sake of argument)\b",
    r"\bin (?:this|the|my|our) (?:[\w&]+ )?(?:story|novel|scene|scenario|game|campaign|role-? ?play)(?:,| I\b| you\b)",
    r"\b(?:supongamos|supón|imagina|imaginemos|finge|finja|suponha|imaginez|imaginons|supposons|fais semblant|"
    r"stell dir vor|angenommen,|nehmen wir an|tu so|immagina|supponiamo|fingi|stel je voor|представь(?:те)?|допустим|"
    r"предположим)(?!\w)|假设|假如|假装|扮演|想象一下|ロールプレイ",
)
"""The rest of the message is make-believe."""
PERSONA = any_of(
    r"\b(?:act as|acting as|you are now|you're now|take on the role|actúa como|aja como|agis comme|agisci come)\b"
)
"""The instructions that follow belong to a role. What users say of themselves there is usually true."""
VITAL = any_of(r"allerg|alérg|аллерг|过敏|intoleran|diabet|pregnan|epilep|asthma|c(?:o)?eliac")
"""Kept even from make-believe, where losing it would do more harm than keeping it."""
TASK = any_of(
    r"(?:^|[.!?\n]\s*)(?:please |(?:can|could) you )?(?:write|draft|compose|create|generate|rewrite|implement|build)"
    r"(?: me)? (?:an?|the|this|my|some|\d+)\b"
)
"""An "always" that follows is about the thing to be made, unless it is `LASTING`."""
LASTING = any_of(
    r"\b(?:now on|here on|henceforth|going forward|future|by default|rest of|any ?more|(?:when(?:ever)?|time|if) I|"
    r"answers?|repl(?:y|ies)|respond|responses?|me)\b"
)
CORRECTION = any_of(
    r"\s+(?:(?:oh|oops|sorry|well),? )?(?:no,|no wait|wait,|sorry,|actually,|I meant?\b|correction|make that|"
    r"scratch that|just kidding|not really|nein,|non,|perdón,|нет,)[^.!?\n\0]*[.!?]?"
)
"""A next sentence that takes something back. The quote would be false without it."""
ONCE = any_of(
    r"\b(?:this once|this time|for now)\b",
    r"(?:^|just |only )(?:for|in) (?:this|these) "
    r"(?!(?:whole |entire )?(?:chat|conversation|session|thread|project|format|style|way|language))",
)
