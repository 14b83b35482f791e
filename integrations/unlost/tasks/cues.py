"""The words that show what a turn does, for the few things that its structure cannot show.

"Write a toast." and "Book a table." look alike, but only one of them can safely be asked for again. The languages share
each list, so none has to be detected.
"""

from unlost.text.cues import FIRST, Cue

_CLAUSE = rf"(?:{FIRST}|(?<=[.!?,:;-] )|(?<=\n))"
"""The start of a clause."""
_LEAD_IN = r"(?:(?:now|next|then|so|and|also|oh|please|just|(?:can|could|would|will) you|help me(?: to)?|let's),? )*"
"""The words that may stand before the verb of a request."""

MAKES = Cue(
    rf"{_CLAUSE}{_LEAD_IN}(?:write|draft|compose|generate|plan|design|build|implement|prepare|recommend|suggest"
    r"|calculate|compute|determine|solve|come up with|explain|describe|list|tell me about)",
    rf"{_CLAUSE}(?:escribe|escríbeme|redacta|planea|planifica|calcula|écris|écrivez|rédige|planifie|calcule"
    r"|schreibe?|verfasse|plane|berechne|escreva|redija|planeje|scrivi|напиши|составь)",
    unspaced=r"(?:^|[。！，])(?:请|帮我|给我|现在)*(?:写|起草|生成|规划|计划|设计|推荐|计算|介绍|解释)",
)
"""Asks for something that the answer itself delivers, so that asking again changes nothing in the world."""

ORDERS = Cue(rf"{_CLAUSE}{_LEAD_IN}(?:book|reserve|order|buy|pay|send|transfer|refund|delete)")
"""Asks for an action, which must not be taken twice."""

REQUESTS = Cue(
    r"(?:can|could|would|will) you|puedes|podrías|peux-tu|pouvez-vous|kannst du|können sie|puoi|você pode|можешь",
    r"(?:can|could|may) i (?:get|have)",
    r"i(?:'d| would)?(?: also)? (?:need|want|like to|like an?)|(?:looking|searching) for",
    rf"{_CLAUSE}{_LEAD_IN}find",
    rf"{_CLAUSE}{_LEAD_IN}(?!(?:it|there|in|on|at|for|with|from|to|and|but|if|when|after|not)\b)"
    r"[a-z]+(?<!s)(?<!ed) (?:me|us|my|an?|some)",
    unspaced="帮我|给我|你能|能不能|请",
)
"""Asks for something that may be words or an action. The last pattern is a command, such as "Give me" or "Make a"."""

REQUIRES = Cue(
    r"must|should|has to|needs to|at (?:most|least)",
    rf"{_CLAUSE}{_LEAD_IN}(?:add|change (?:the|it|that)|include|mention|use|avoid|keep)",
    r"deben?|tiene que|doit|doivent|muss|müssen|soll(?:en|te)?|devem?|долж\w+",
    unspaced="必须|应该|至少|最多",
)
"""Marks a requirement that has neither a figure nor a name."""

STATES = Cue(
    rf"{FIRST}(?:\S+ ){{1,4}}(?:is|are|was|has|have|will|es|son|est|sont|ist|sind|é|são|è)",
    r"(?:it|that|we|they)'(?:s|re|ll)|make (?:it|that)",
    unspaced="^.{1,6}[是在有]",
)
"""Has the form of a statement: a short subject, and then its verb."""

ASIDE = Cue("i|my|about|yo|mi|je|mon|ma|ich|meine?|der|die|das|ist|eu|meu|minha")
"""Shows that a capital letter need not name a detail. The user may be changing the subject, or writing German."""

STOPS = Cue(
    rf"{_CLAUSE}{_LEAD_IN}(?:forget|stop|cancel)",
    r"never ?mind|no longer|any ?more|(?:is|it's) off|changed my mind|that(?:'s| is) all",
    r"(?:new|different|another|change of) (?:topic|subject)",
    r"olv[ií]da\w*|ya no|oublie|annule|laisse tomber|vergiss|abgesagt|nicht mehr|esqueça|отмен\w+|забудь",
    unspaced="算了|换个话题|取消|不用了|不要了|やめ",
)
"""Withdraws a request, or turns away from it."""

_QUESTION_WORD = "(?:who|what|which|where|when|why|how)"

INQUIRES = Cue(_QUESTION_WORD)
"""Shows that a question asks for a fact."""

ASKS = Cue(
    rf"{FIRST}{_QUESTION_WORD}[^.!,]*$",
    r"(?:please|kindly) (?:tell|confirm|provide|specify|let me know)",
)
"""Shows a question that has no question mark."""

CONSULTS = Cue("suggest|recommend|best|recomiendas|recommandes|empfiehlst", unspaced="推荐|建议")
"""Shows that a question leaves a detail to the assistant."""

THANKS = Cue("thanks?|gracias|merci|danke|obrigad[oa]|grazie|спасибо", unspaced="谢谢|ありがとう")

ANYTHING_ELSE = Cue(
    r"(?<!or )(?:any|some)thing (?:else|more|further)|what else|(?:be|is (?:that|this)) (?:all|it|everything)",
    r"(?:other|more|further|additional) (?:help|assistance|questions?)|(?:help|assist)(?: you)?(?: \w+)?(?=\s*\?)",
    r"(?:how|what) about",
    r"algo más|autre chose|noch etwas|sonst noch|mais alguma coisa|algo mais|altro|что-(?:то|нибудь) ещ[её]",
    unspaced="还有(?:什么|其他|别的)|还需要|[他ほ]か?に",
)
"""Shows that an assistant's question asks for nothing in particular."""

DONE = Cue(
    r"done|all set|successful(?:ly)?|on (?:its|the) way|(?:has|have|'s|'ve) (?:now )?been \w+(?:ed|t|de|id)",
    r"booked|reserved|ordered|confirmed|scheduled|purchased|paid|sent|placed|refunded|transferred|cancell?ed|deleted",
    r"i(?: have|'ve)? (?:found|created)|is complete|completed|submitted",
    r"listo|hecho|(?:reserv|envi|confirm|realiz|cancel)ad[oa]s?",
    r"(?:réserv|envoy|confirm|command|annul)ée?s?|erledigt|gebucht|reserviert|bestellt|gesendet|storniert",
    r"(?:prenot|invi|conferm)at[oa]|готово|(?:забронирова|отправле|оформле)н\w?",
    unspaced="已|成功|[订定]好|完了|しました",
)
"""Shows that the assistant may have reported an action. It is needed because an app may not store its tool calls."""
