"""How people word standing instructions, preferences and lasting facts. A summarizer finds those that are not here."""

from unlost.memory.working.rules import Rules

_OPENING = r"(?:^|[,:;] )\W{0,3}(?:(?:and|also|oh|ok|okay|so|but|actually|please|just|you (?:should|must)),? ){0,3}"
_VERB = (
    "(?:answer|reply|respond|write|speak|talk|use|include|provide|give(?! up)|format|show|add|cite|explain|list|"
    "mention|suggest|recommend|call|address|refer|sign|start|begin|end|finish|keep(?! going)|put|quote|convert|"
    "translate|specify|state|present|ask|tell|say|summari[sz]e|avoid|check|confirm|assume|round|spell|offer|send|"
    "share|display|highlight|return|output|prefer|remind|warn|link|number|label|compare|break|apologi[sz]e|book|run|"
    "be (?:brief|concise|polite|formal|direct|honest|specific))"
)
_ANSWERS = r"(?:answers|replies|responses|(?:every|each|any) (?:answer|reply|response))"
_I_AM = r"\bI(?: am|'m)(?: now| also| actually| currently)?"
LANGUAGES = (
    "english spanish french german italian portuguese dutch russian polish swedish turkish arabic hindi chinese "
    "mandarin japanese korean greek ukrainian catalan danish norwegian finnish czech hebrew thai vietnamese indonesian "
    "español inglés francés alemán français anglais espagnol allemand deutsch englisch spanisch französisch italiano "
    "inglese português inglês nederlands engels русском английском по-русски по-английски"
).replace(" ", "|")
_FROM_NOW = (
    r"\b(?:from now on|from here on|henceforth|for the rest of (?:this|the|our) (?:chat|conversation|session))\b"
)
_NEWS = (
    r"(?:from now on,? )?(?:I will|I'll|I'm|I am|it|the|my|he|she|they)\b"
    r"(?!.*\b(?:your?|answers?|repl(?:y|ies)|responses?|should|must|please)\b)"
)
"""A sentence that tells how things will be, and asks for nothing."""
_STYLE = r"(?:emojis?|emoticons|markdown|bullet|jargon|slang|swear|profanity|dashes|exclamation|metric|imperial|plain)"
FINE = r"(?:is|are) (?:fine|ok|okay|allowed) (?:now|again)\b"
ALLOWED = rf"{_OPENING}({_STYLE})(?: points| marks)? {FINE}"
FORGET = (
    rf"{_OPENING}(?:you can )?(?:forget|ignore|disregard) "
    r"(?:what I (?:said|told you|asked)|my (?:\w+ )?(?:instruction|rule)s?)(?: earlier| before)? "
    r"about (?!(?:it|th(?:at|is|em|ose))\b)([^,.!?]+)"
)

INSTRUCTION = Rules(
    (
        "always never ever",
        rf"{_OPENING}(?:always|never|(?:don't|do not) ever|make sure (?:to|you) (?:always|never)) {_VERB}\b",
    ),
    ("always never", r"^(?:please )?(?:always|never) .*\b(?:when(?:ever)?|if) (?:I|we|you)\b"),
    ("always never", rf"\b(?:you to|(?:can|could|would|will|that) you)(?: please)? (?:always|never) {_VERB}\b(?<!say)"),
    (
        "now here henceforth rest",
        rf"^(?!{_NEWS}).*?{_FROM_NOW}",
    ),
    (
        "forward future default times",
        rf"\b(?:going forward|in (?:the )?future|by default|at all times),? (?:please )?(?:don't |only )?{_VERB}\b",
    ),
    (
        "when whenever if time anytime everytime",
        rf"^(?:when(?:ever)?|if|(?:every|each|any) ?time) (?:I (?:ask|say|request|send|paste|mention)|you {_VERB})\b"
        rf".*, (?:please )?(?:always |never |only |don't |do not )?{_VERB}\b",
    ),
    (
        "answers replies responses answer reply response",
        rf"{_OPENING}{_VERB}\b(?!.*\b(?:this|these|those)\b(?! (?:chat|conversation|format|style|way)))"
        rf"(?!(?: me)? (?:\d+|two|three|four|five|ten|some|several|a few|possible|sample)\b"
        r"(?!-| (?:word|sentence|line)))"
        rf".*\b{_ANSWERS}\b(?<!the answers)",
    ),
    (
        "whenever time",
        rf"{_OPENING}{_VERB}\b.*\b(?:whenever|every time|each time) (?:I|you)\b",
    ),
    (
        "answers replies responses answer reply response",
        rf"\b(?:your|all) {_ANSWERS} (?:should|must|have to|need to)\b",
    ),
    (
        "call address refer",
        rf"{_OPENING}(?:(?:you can )?call me|address me as|refer to me as) "
        r"(?!(?:back|at|on|when|if|later|tomorrow|an?|crazy|paranoid|old-fashioned|naive|stupid)\b)\w",
    ),
    (
        "stop anymore more",
        rf"{_OPENING}(?:you can )?"
        r"(?:stop (?:using|adding|calling|answering|replying|writing|including|suggesting|apologi[sz]ing)\b|"
        rf"(?:don't|do not|no need to) {_VERB}\b.*\bany ?more\b)",
    ),
    (
        "again",
        rf"{_OPENING}(?:you (?:can|may)|feel free to) "
        r"(?:use|include|add|suggest|recommend|mention|(?:answer|reply) in) "
        r"(?!(?:it|th(?:e|em|is|at|ese|ose)|my|an?)\b)(?:[\w-]+ ){1,3}again\b",
    ),
    ("back", rf"{_OPENING}you (?:can|may) (?:go|switch) back to (?:{LANGUAGES})\b"),
    ("fine ok okay allowed", rf"{ALLOWED}|{_OPENING}(?:{LANGUAGES}) {FINE}"),
    ("forget ignore disregard", FORGET),
    (
        "partir adelante diante maintenant jetzt sofort nun poi vanaf teraz bundan *",
        r"\b(?:a partir de ahora|de ahora en adelante|a partir de agora|de agora em diante|désormais|dorénavant|"
        r"à partir de maintenant|ab jetzt|ab sofort|von nun an|d'ora in poi|"
        r"vanaf nu|od teraz|bundan sonra|отныне|впредь)\b"
        r"(?!,? (?:voy|vou|je vais|werde ich|ga ik|я буду)\b)",
    ),
    (
        "siempre nunca sempre mai",
        r"\b(?:siempre|nunca|sempre|mai) (?:me )?(?:respond|contest|escrib|escrev|rispond|scriv|us[ae]s?\b|inclu)"
        r"(?!y?o\b)",
    ),
    (
        "siempre sempre toujours jamais immer nie niemals altijd nooit zawsze alltid",
        r"\b(?:respónde\w*|respond[ea]|contesta|escribe|escreva|"
        r"rispondi\w*|scrivi|usa|réponds|répondez|écris|utilisez?|"
        r"antworte|antworten sie|schreibe?|verwende|benutze|antwoord|schrijf|gebruik|odpowiadaj|svara?)"
        r"(?:[ -](?:me|moi|mir|mi|bitte))* (?:siempre|sempre|toujours|jamais|"
        r"immer|nie|niemals|altijd|nooit|zawsze|alltid)\b",
    ),
    (
        "zawsze *",
        r"\b(?:всегда|никогда не|завжди|zawsze) (?:отвечай|пиши|используй|"
        r"відповідай|odpowiadaj)|\bотвечай(?:те)? всегда",
    ),
    ("*", r"从现在(?:开始|起)|(?:以后|今后)(?:请|都|不要)|(?:始终|总是|一直|永远)(?:都)?(?:用|使用|不要)"),
    (
        "*",
        r"(?:これからは|今後は|常に|いつも|必ず).*(?:ください|答えて)|(?:앞으로|항상).*(?:줘|"
        r"주세요)|(?:हमेशा|अब से).*(?:दें|दो|देना)",
    ),
    ("*", r"(?:أجب|اكتب) دائم|من الآن فصاعد"),
)
ALONE = Rules(
    (
        "in",
        r"^(?:\w+, )?(?:please )?(?:only )?(?:answer|reply|respond|speak|talk)(?: to me)?(?: only)? in "
        rf"(?:\w+ )?(?:{LANGUAGES}|(?-i:[A-Z][a-z]+(?:ish|an|ese|i)))\b",
    ),
    ("switch back", r"^(?:\w+, )?(?:let's )?(?:switch|go back|back) to (?-i:[A-Z])\w+(?:ish|an|ese|ch)\b"),
    (
        "don not only",
        r"^(?:\w+, )?(?:please )?(?:don't|do not|only) "
        rf"(?:(?:use|include) (?:\w+[ -]){{0,2}}{_STYLE}|(?:suggest|recommend)\b(?! (?:th[ai]|it\b)))",
    ),
    ("be", r"^(?:\w+, )?(?:please )?be (?:more )?(?:brief|concise|formal)\b"),
)
"""Standing only as a message of their own. Beside a request they are about that request."""
PREFERENCE = Rules(
    (
        "prefer",
        r"\b(?:I|we)(?: \w+ly| also| much| do| now| always)? prefer\b"
        r"(?! (?:this|that (?:one|version)|the (?:first|second|third|last|other|former|latter|previous))\b)",
    ),
    ("preference preferred favorite favourite", r"\bmy (?:preference|preferred|favou?rite)\b"),
    (
        "hate dislike stand don not",
        r"\bI(?: really| also)? (?:hate|dislike|can't stand|(?:don't|"
        r"do not) (?:like|eat|drink))\b(?! (?:it|th[ai]\w+|how|the|your|to)\b)",
    ),
    ("eat drink", r"\bI (?:can't|cannot) (?:eat|drink) (?!(?:it|th[ai]\w+|the|any ?more|another|much|all)\b)\w"),
    ("only always never", r"\bI (?:only|always|never) (?:want|use|eat|drink|buy|fly|travel)\b"),
    (
        "prefiero prefiro bevorzuge preferisco *",
        r"\b(?:prefiero|prefiro|je préfère|ich bevorzuge|preferisco|предпочитаю)\b|我(?:更喜欢|偏好|不喜欢|不吃)",
    ),
)

HOME = (
    r"\b(?:I|we)(?: now| currently)? live in\b|\b(?:I|we)(?:'ve|"
    r" have)?(?: just| recently)? (?:moved|relocated) to (?-i:[A-Z])|"
    rf"{_I_AM} (?:based|living) in\b|\b(?:vivo (?:en|a|in)|moro em|j'habite|ich wohne|ik woon|я живу|mieszkam)\b|"
    r"我(?:现在)?住在|我搬到|に住んでいます"
)
NAME = r"\b(?:my name(?: is|'s)|me llamo|meu nome é|je m'appelle|ich hei(?:ß|ss)e|mi chiamo|ik heet|меня зовут)\b|我叫"
JOB = (
    r"\bI(?: now| currently)? work as\b|\b(?:trabajo como|trabalho como|je travaille comme|ich arbeite als|я работаю)\b"
)
EMPLOYER = r"\bI(?: now| currently)? work (?:at|for) (?-i:[A-Z])"
AGE = rf"{_I_AM} \d\d(?: years old\b|(?=[,.](?!\d)| and\b| now\b|$))"
ATTRIBUTE = (
    r"\bmy (?:new |current )?((?:[\w']+ ){0,2}(?:name|number|code|address|e-?mail|budget|deadline|birthday|time ?zone|"
    r"pronouns|salary|size|id)|favou?rite \w+) (?:is|are)\b"
    # "My address is wrong" gives no address, and must not replace one.
    r"(?! (?:not|wrong|incorrect|missing|invalid|too|still|(?-i:[a-z]+ing)(?![\w@.-]\w))\b)"
    r"(?:(?<!my code is)|(?= \S*\d))"
)
FACT = Rules(
    ("live moved relocated based living vivo moro habite wohne woon mieszkam *", HOME),
    ("name llamo appelle heisse chiamo heet *", NAME),
    ("work trabajo trabalho travaille arbeite *", JOB),
    ("work", EMPLOYER),
    ("am m", AGE),
    ("my", ATTRIBUTE),
    ("am m", rf"{_I_AM}(?: not| no longer)? an? (?!(?:bit|little|lot|tad|few|idiot|fool|mess)\b)\w"),
    (
        "am m",
        rf"{_I_AM}(?: not| no longer| \w+ly)? (?:allergic|intolerant|vegan|"
        r"vegetarian|diabetic|pregnant|colou?r-?blind|deaf|"
        r"blind|dyslexic|retired|married|self-employed|left-handed|from (?-i:[A-Z]))",
    ),
    ("am m", rf"{_I_AM} (?-i:[A-Z][a-z]+)(?:[,.]| and\b)"),
    ("longer own drive born", r"\bI no longer (?!see\b|get\b)\w|\bI (?:own|drive) an?\b|\bI was born\b"),
    ("anymore more", r"\b(?:I|we) (?:don't|do not) (?:live (?:in|there)|work (?:at|for|as|there))\b.*\bany ?more\b"),
    (
        "have",
        r"\b(?:I|we) have (?:an?|one|two|three|four|\d) (?:[\w-]+ )?(?:kids?|child|"
        r"children|sons?|daughters?|dogs?|cats?)\b",
    ),
    (
        "allergy allergies allergic",
        r"\b(?:I|we|(?:my|our) \w+|(?-i:[A-Z][a-z]+)) "
        r"(?:ha(?:s|ve) (?:[\w-]+ ){1,4}allerg(?:y|ies)\b|(?:is|are) (?:\w+ly )?allergic)",
    ),
    ("now here henceforth", _FROM_NOW),
    ("have", r"\bI have (?:asthma|(?:type \d )?diabetes|epilepsy|ADHD|c(?:o)?eliac)\b"),
    (
        "my",
        r"\bmy (?:wife|husband|partner|son|daughter|mother|father|sister|"
        r"brother|dog|cat|boss|manager) is (?:called|named|"
        r"allergic|(?-i:[A-Z])|\d)",
    ),
    (
        "remember mind forget",
        rf"{_OPENING}(?:remember|keep in mind|bear in mind|don't forget)(?: that\b(?! time\b)|:|,? (?:I|my|we|our)\b)",
    ),
    (
        "soy suis bin *",
        r"\b(?:soy (?:alérgic|vegetarian|vegan)|je suis (?:allergique|"
        r"végétarien)|ich bin (?:allergisch|vegetarier|veganer)|"
        r"у меня аллергия)|我对.{1,12}过敏|我是一[名个位]|请?记住",
    ),
)
