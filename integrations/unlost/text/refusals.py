"""Recognises a model's refusal by its opening words."""

import re

_REFUSAL = re.compile(
    r"\W*(?:I(?:['’]m| am) (?:sorry|unable|not able|afraid)|I (?:can['’]t|cannot|won['’]t|will not|apologi[sz]e)|Sorry,"
    r"|As an AI|Unfortunately, I|Lo siento|Desculpe|(?:Je suis d|D)ésolé|Es tut mir leid|Mi dispiace|Извините"
    r"|很?抱歉|对不起|申し訳)"
)


def is_refusal(reply: str) -> bool:
    return bool(_REFUSAL.match(reply))
