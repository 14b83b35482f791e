"""How much a turn says about its subject. "Make that shorter." says nothing, and "Is it expensive?" a little.

The lists only sharpen the count. A turn in words that they lack counts as saying a little, and is searched for both
alone and with the conversation, so a missing word costs a weak passage or two and never the subject.
"""

import re
from collections.abc import Iterable

from unlost.text.languages import is_everyday, plain_terms
from unlost.text.terms import terms

# English, Spanish, Portuguese, French, Italian, German and Russian share each list, so none has to be detected.
_EDITS = """
shorter shorten longer lengthen simpler simplify briefer rewrite rephrase reword summarize summarise translate reformat
corto corta acorta acórtalo reescribe reescríbelo resúmelo traduce tradúcelo curto curta encurte reescreva traduza
raccourcis reformule réécris traduis accorcia riscrivi riassumi traduci kürzer länger einfacher übersetze fasse
короче сократи проще перепиши переведи
"""
_REMARKS = """
make put give tell say explain elaborate expand continue go try repeat turn keep like want need mean understand get use
answer response reply previous last bit little less much lot way one another instead detail detailed short long simple
simply brief briefly concise concisely clear clearer clearly specific vague wrong right correct true sure great good
nice cool perfect fine interesting helpful sorry see wow hmm yep nope still sounds write
más mas menos muy demasiado hazlo haz dime explica explícalo continúa gracias por favor sí vale de en el la un una es
al qué puedes respuesta mais obrigado obrigada sim não faça deixe em para pode resposta plus moins trop merci oui non
fais rends le peux tu vous plaît il te pourquoi réponse court più grazie fallo rendilo breve perché risposta per favore
mach mache bitte danke ja nein mehr noch etwas zu zusammen auf ins ist warum erkläre weiter kannst du antwort genauer
сделай подробнее спасибо да нет пожалуйста почему объясни продолжай ещё на ответ
"""
_FORMS = """
bullet point list table sentence paragraph word line step example poem summary version format formal casual plain term
two three four five english spanish french german italian portuguese russian chinese japanese korean
inglés español tabla lista inglês português tabela anglais français tableau inglese italiano englisch englische deutsch
tabelle английский русский
"""
# Ask for the assistant's opinion on the subject in hand, with the words that go with them.
_ADVICE = """
recommend suggest choose pick prefer advise think recomiendas recomendarías elegirías escogerías sugieres recomenda
escolheria recommandes recommandez conseilles conseillez choisirais choisiriez consigli sceglieresti empfiehlst
empfehlen nehmen wählen выбрал выбрать посоветуешь посоветуете
"""
_BESIDE_ADVICE = """
personally option best cuál qué me tú usted qual você lequel laquelle que quale cosa mi welche welcher welches welchen
was würdest würden du sie mir какой какую что бы ты вы мне
"""
_UNSPACED_ADVICE = re.compile("[你您]?[会更]?(?:选择?|推荐|建议)(?:哪一?[个种]|什么)呢?[?？]?")
_POINTERS = "it that this them those these they you your eso esto lo isso isto ça cela ceci questo das dies это"
# Chinese, Japanese and Korean, which are not matched by the word; and a hyphen that attaches a pronoun.
_UNSPACED = re.compile(
    "简短|简洁|简单|缩短|详细|具体|重写|改写|总结一下|翻译成|[英中日]文|继续|谢谢|好的|是的|不对|为什么|一[点些下遍]"
    "|[再更太]?[短长]|回答|解释|[说写改讲]得?|[再更太把能]|簡単|簡潔|要約|詳|続けて|説明"
    "|もっと|もう少し|ください|し?く|して|[こそ]れ|ありがとう|ございます|はい|いいえ|なぜ|[にを]"
    "|짧게|자세히|쉽게|요약해|감사합니다|고마워|해 ?주세요|해 ?줘|더 |-(?=l[ea]\\b|tu\\b|vous\\b)"
)
_POINTS_BACK = re.compile(
    r"\b(?:its?|this|these|those|they|them|their|he|she|him|his|her|eso|esto|is[st]o|ça|cela|ceci|questo|dies|это)\b"
    r"|^\W*(?:\w+\W+){0,2}that\b|\b(?:that|there|das)\W*$|\bdid you\b|[它这這]|[そこ]れ",
    re.IGNORECASE,
)
_EARLIER_CLAUSES = re.compile(r"[^.?!]*(?:,|\b(?:and|but|if|when)\b)(?=[^.?!]*$)")
_NAME = re.compile(r"(?<=[a-z] )[A-Z][A-Za-z]+")
_FIRST_UNSPACED = "\u0e00"
_TERMS_A_WORD = 4  # A word of two Chinese characters gives each of them, and two pairs.
_LONGEST = 300

_EDIT, _FORM, _POINTER = (frozenset(terms(words)) for words in (_EDITS, _FORMS, _POINTERS))
_EMPTY = _EDIT | _POINTER | frozenset(terms(_REMARKS))
_ADVISING = frozenset(terms(_ADVICE))
_ASKING_ADVICE = _ADVISING | _EMPTY | frozenset(terms(_BESIDE_ADVICE))


def subject_terms(turn: str) -> list[str]:
    """The terms that say what a turn is about. One that only thanks, disputes or reshapes the reply has none."""
    telling = _telling(turn)
    said = [term for term in telling if term not in _EMPTY]
    if len(turn) > _LONGEST:
        return said
    bare = _UNSPACED.sub(" ", turn) if "-" in turn or not turn.isascii() else turn
    rest = said if bare == turn else [term for term in _telling(bare) if term not in _EMPTY]
    if _asks_advice(turn, rest):
        return []
    if any(term not in _FORM and not term.isdecimal() for term in rest):
        return said or rest
    # What is left could be a subject too: "What about Go?", "What does rewrite do?", "Tables", "And 2019?".
    if not turn.isupper() and (names := [term for term in terms(" ".join(_NAME.findall(turn))) if term not in _FORM]):
        return names
    if _POINTER.intersection(terms(turn)):
        return []
    if is_question(turn):
        return rest or [term for term in telling if term in _EDIT]
    return [] if _EDIT.intersection(telling) else rest


def keywords_of(text: str) -> frozenset[str]:
    return frozenset(filter(is_keyword, subject_terms(text)))


def is_keyword(term: str) -> bool:
    """Whether it ties two texts together if both have it. An everyday word or a single character does not."""
    return len(term) > 1 and not is_everyday(term)


def word_count(found: Iterable[str]) -> float:
    """About how many words these terms came from."""
    return sum(1 if term[0] < _FIRST_UNSPACED else 1 / _TERMS_A_WORD for term in found)


def points_back(turn: str) -> bool:
    """Whether it holds a word such as "it" or "those", and no earlier clause names what that stands for."""
    text = turn[-_LONGEST:]
    if (pointer := _POINTS_BACK.search(text)) is None:
        return False
    earlier_clauses = _EARLIER_CLAUSES.search(text[: pointer.start()])
    return not (earlier_clauses and keywords_of(earlier_clauses[0]))


def is_edit(turn: str) -> bool:
    """Whether it asks for the last answer in another form."""
    return not _EDIT.isdisjoint(terms(turn[:_LONGEST]))


def is_question(text: str) -> bool:
    return text.rstrip(" \n*_)").endswith(("?", "？", "؟"))


def _asks_advice(turn: str, said: list[str]) -> bool:
    """Whether it only asks for an opinion, as "What do you recommend?" does, and "What does pick do?" does not."""
    if _ADVISING.isdisjoint(said):
        return not turn.isascii() and bool(_UNSPACED_ADVICE.fullmatch(turn))
    return _ASKING_ADVICE.issuperset(said) and is_question(turn) and {"does", "is"}.isdisjoint(turn.lower().split())


def _telling(text: str) -> list[str]:
    """Its terms, less the commonest words of its language, and less emoji."""
    return [term for term in plain_terms(text) if term[0].isalnum()]
