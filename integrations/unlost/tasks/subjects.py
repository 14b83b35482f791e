"""Finds the words of a turn that name its subject. "Make that shorter." has none, and "Is it expensive?" has one.

The lists hold words that name no subject. They need not be complete. A short turn with a word that they lack is
searched for both alone and with the conversation, so a missing word costs a weak passage or two, and never the subject.
"""

import re
from collections.abc import Iterable

from unlost.text.languages import is_everyday, plain_terms
from unlost.text.terms import terms

# English, Spanish, Portuguese, French, Italian, German and Russian share each list, so none has to be detected.

# Words that ask for the last answer in another form.
_EDITS = """
shorter shorten longer lengthen simpler simplify briefer rewrite rephrase reword summarize summarise translate reformat
corto corta acorta acórtalo reescribe reescríbelo resúmelo traduce tradúcelo curto curta encurte reescreva traduza
raccourcis reformule réécris traduis accorcia riscrivi riassumi traduci kürzer länger einfacher übersetze fasse
короче сократи проще перепиши переведи
"""
# Words of thanks, of doubt, and of requests to go on.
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
# Forms and languages that an answer can take. These could also be a subject.
_FORMS = """
bullet point list table sentence paragraph word line step example poem summary version format formal casual plain term
two three four five english spanish french german italian portuguese russian chinese japanese korean
inglés español tabla lista inglês português tabela anglais français tableau inglese italiano englisch englische deutsch
tabelle английский русский
"""
# Verbs that ask for the assistant's opinion on the subject in hand.
_ADVICE = """
recommend suggest choose pick prefer advise think recomiendas recomendarías elegirías escogerías sugieres recomenda
escolheria recommandes recommandez conseilles conseillez choisirais choisiriez consigli sceglieresti empfiehlst
empfehlen nehmen wählen выбрал выбрать посоветуешь посоветуете
"""
# The other words of such a question.
_BESIDE_ADVICE = """
personally option best cuál qué me tú usted qual você lequel laquelle que quale cosa mi welche welcher welches welchen
was würdest würden du sie mir какой какую что бы ты вы мне
"""
_UNSPACED_ADVICE = re.compile("[你您]?[会更]?(?:选择?|推荐|建议)(?:哪一?[个种]|什么)呢?[?？]?")
_PRONOUNS = "it that this them those these they you your eso esto lo isso isto ça cela ceci questo das dies это"
# Words with no subject in Chinese, Japanese and Korean, and the hyphen that attaches a pronoun in French.
_UNSPACED_SUBJECTLESS = re.compile(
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
_FIRST_UNSPACED = "\u0e00"  # The scripts that are matched by pairs of characters start at Thai.
_TERMS_PER_UNSPACED_WORD = 4  # A word of two Chinese characters gives each of them, and two pairs.
_SHORT_TURN_LENGTH = 300

_EDIT_TERMS = frozenset(terms(_EDITS))
_FORM_TERMS = frozenset(terms(_FORMS))
_PRONOUN_TERMS = frozenset(terms(_PRONOUNS))
_SUBJECTLESS_TERMS = _EDIT_TERMS | _PRONOUN_TERMS | frozenset(terms(_REMARKS))
_ADVICE_TERMS = frozenset(terms(_ADVICE))
_ADVICE_QUESTION_TERMS = _ADVICE_TERMS | _SUBJECTLESS_TERMS | frozenset(terms(_BESIDE_ADVICE))


def subject_terms(turn: str) -> list[str]:
    """Returns the terms that say what a turn is about. A turn that only thanks, disputes or edits has none."""
    telling = _telling(turn)
    subject = [term for term in telling if term not in _SUBJECTLESS_TERMS]
    if len(turn) > _SHORT_TURN_LENGTH:
        return subject

    # In scripts without spaces the words with no subject are not whole terms, so they are cut from the text instead.
    remaining = subject
    if "-" in turn or not turn.isascii():
        stripped = _UNSPACED_SUBJECTLESS.sub(" ", turn)
        if stripped != turn:
            remaining = [term for term in _telling(stripped) if term not in _SUBJECTLESS_TERMS]
    if _asks_advice(turn, remaining):
        return []
    if any(term not in _FORM_TERMS and not term.isdecimal() for term in remaining):
        return subject or remaining

    # Only listed words and numbers are left, and yet one of those could be the subject.
    if not turn.isupper():
        capitalized = terms(" ".join(_NAME.findall(turn)))
        names = [term for term in capitalized if term not in _FORM_TERMS]
        if names:  # "What about Go?"
            return names
    if _PRONOUN_TERMS.intersection(terms(turn)):  # "Put it in a table."
        return []
    if is_question(turn):  # "And 2019?", "What does rewrite do?"
        return remaining or [term for term in telling if term in _EDIT_TERMS]
    if _EDIT_TERMS.intersection(telling):  # "Translate to Korean."
        return []
    return remaining  # "Tables"


def keywords_of(text: str) -> frozenset[str]:
    return frozenset(filter(is_keyword, subject_terms(text)))


def is_keyword(term: str) -> bool:
    """Tells whether a term ties together two texts that have it. An everyday word or a single character does not."""
    return len(term) > 1 and not is_everyday(term)


def word_count(found: Iterable[str]) -> float:
    """Estimates how many words these terms came from."""
    return sum(1 if term[0] < _FIRST_UNSPACED else 1 / _TERMS_PER_UNSPACED_WORD for term in found)


def points_back(turn: str) -> bool:
    """Tells whether a turn has a word such as "it" or "those", and no earlier clause names what that stands for."""
    text = turn[-_SHORT_TURN_LENGTH:]
    pronoun = _POINTS_BACK.search(text)
    if pronoun is None:
        return False
    earlier_clauses = _EARLIER_CLAUSES.search(text[: pronoun.start()])
    return not (earlier_clauses and keywords_of(earlier_clauses[0]))


def is_edit(turn: str) -> bool:
    """Tells whether a turn asks for the last answer in another form."""
    return not _EDIT_TERMS.isdisjoint(terms(turn[:_SHORT_TURN_LENGTH]))


def is_question(text: str) -> bool:
    return text.rstrip(" \n*_)").endswith(("?", "？", "؟"))


def _asks_advice(turn: str, said: list[str]) -> bool:
    """Tells whether a turn only asks for an opinion. "What do you suggest?" does; "What does pick do?" does not."""
    if _ADVICE_TERMS.isdisjoint(said):
        return not turn.isascii() and bool(_UNSPACED_ADVICE.fullmatch(turn))
    asks_about_the_word = not {"does", "is"}.isdisjoint(turn.lower().split())
    return _ADVICE_QUESTION_TERMS.issuperset(said) and is_question(turn) and not asks_about_the_word


def _telling(text: str) -> list[str]:
    """Returns a text's terms without emoji and without the commonest words of its language."""
    return [term for term in plain_terms(text) if term[0].isalnum()]
