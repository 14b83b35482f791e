"""Words that suggest a sentence is worth keeping in view. They only select: a wrong match costs one line."""

from unlost.text.cues import FIRST, Cue

_CHAT = r"(?:conversation|chat|session|discussion|dialogue|interaction|exchange)s?"
_REPLY = r"(?:answer|reply|response|message)s?"

INSTRUCTION = Cue(
    r"from (?:now|here|this point) on\w*|henceforth|going forward|moving forward|in (?:the )?future,|at all times",
    rf"(?:throughout|during|for|in) (?:the \w+ of )?(?:this|our|the) (?:whole |entire )?{_CHAT}",
    rf"(?:every|each|all)(?: of)?(?: your)? (?:future )?{_REPLY}|your (?:future )?(?:answers|replies|responses)",
    r"(?:whenever|every time|each time|any ?time) (?:i|you)|(?:when|if) i (?:ask|say)",
    rf"(?:{FIRST}|(?<=[,:;] )|please |you (?:to |must |should )?)(?:always|never)(?! mind)",
    r"call me|address me as|refer to me as",
    rf"{FIRST}(?:\w+, )?(?:please )?(?:answer|reply|respond|speak) (?:only )?in \w+(?:ish|an|ese|ch|i|ic)",
    r"a partir de a[hg]ora|de a[hg]ora e[nm] (?:adel|di)ante|désormais|dorénavant|à partir de maintenant",
    r"ab jetzt|ab sofort|von nun an|d'ora in poi|vanaf nu|od teraz|bundan sonra|отныне|впредь",
    r"siempre|nunca|sempre|toujours|jamais|immer|niemals|altijd|nooit|zawsze|всегда|никогда",
    unspaced=r"从现在|以后|今后|始终|总是|永远|これからは|今後は|常に|必ず|앞으로|항상|हमेशा|अब से|دائم|من الآن",
)
"""What the user says for the whole chat."""

PREFERENCE = Cue(
    r"(?:i|we)(?: \w+ly| also| much| do| just)? (?:prefer|like|love|enjoy|hate|dislike|detest|despise|avoid|refuse|"
    r"can(?:'t|not) (?:stand|eat|drink)|do(?:n't| not) (?:like|enjoy|eat|drink|use))(?! (?:it|this|that|these)\b)",
    r"i (?:only|always|never)|(?:my|an?) (?:\S+ )?(?:preference|preferred|favou?rite|aversion|dislike)",
    r"prefiero|prefiro|odio|je préfère|je déteste|ich (?:bevorzuge|mag|hasse)|preferisco|предпочитаю",
    unspaced=r"我(?:更|不|很)?(?:喜欢|偏好|讨厌)|我不吃",
)

FACT = Cue(
    r"(?:i am|i'm|we are|we're)(?: not| no longer| also| now| \w+ly)? (?:an?(?! bit| little)|from|based|living|"
    r"\w+ intolerant|vegan|vegetarian|diabetic|pregnant|married|retired|\d\d)",
    r"(?:i|we)(?:'ve| have)?(?: now| just| recently| currently)? (?:live|moved|work|own|study|was born)",
    r"(?:i|we) have (?:(?:an?|\d+|two|three|four)(?! question| problem)|(?:\w+ ){0,2}(?:diabetes|asthma))",
    r"my (?:[\w']+ ){1,3}(?:is|are)|allerg(?:y|ies|ic)|(?:remember|keep in mind)(?: that|:)",
    r"soy|vivo|trabajo|me llamo|sou|moro|je suis|j'habite|je m'appelle|ich (?:bin|wohne|heiße|arbeite)|mi chiamo",
    r"ik (?:ben|woon)|я живу|я работаю|меня зовут|у меня",
    unspaced=r"我(?:是|叫|住|搬|对)|记住",
)
"""What users say of themselves."""

MAKE_BELIEVE = Cue(
    r"pretend|imagine|suppose|role-? ?play|act as|let's say|imagina|actúa como|stell dir vor", unspaced="假设|假装|扮演"
)
"""What sets up a role or a supposition."""

TAKING_BACK = Cue(
    r"(?:go|switch|change|revert)(?:ing)? back|no more|no longer|any ?more|stop \w+ing|never ?mind",
    r"(?<!\bi )(?<!always )forget|enough (?:with|of)|rather than|doch lieber",
    r"ignore|disregard|scratch that|take (?:\w+ )?back|changed my mind|just kidding|i meant",
    r"(?:fine|ok|okay|allowed) (?:now|again)|ya no|vuelve a|olvida|não mais|volte a|esqueça|reviens|oublie",
    r"nicht mehr|wieder auf|vergiss|non più|torna a|dimentica|больше не|забудь",
    unspaced=r"不要再|不用再|别再|不再|改回|换回|もう.{0,12}ない|やめて|戻して",
)
"""What may undo an earlier message."""

LANGUAGE = Cue(
    r"english|spanish|french|german|italian|portuguese|dutch|russian|polish|turkish|arabic|hindi",
    r"chinese|japanese|korean",
    r"inglés|español|francés|anglais|français|englisch|deutsch|inglese|italiano|inglês|português|engels|\w*русск\w+",
    unspaced="[中英日][文语語]|日本語",
)
"""Two messages that name different languages are about one thing, though they share no word."""

PERSONAL = Cue(
    r"i|my|we|our|yo|mis?|eu|meu|minha|je|j|mon|ma|ich|mein\w*|io|mio|ik|mijn|я|мо[йяи]|меня",
    unspaced="我|私|僕|저는|나는",
)
