"""The few words that show a sentence's part in a conversation: English, Chinese, Spanish, French, German, Portuguese.

The languages share each list, so none has to be detected. A word that is missing means a turn that is not restated.
An underscore joins the words of a phrase.
"""

import re
import unicodedata

Words = tuple[str, ...]

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|\d+|(?:[^\W\d_{_UNSPACED}]|[\u0900-\u0963\u0970-\u0dff])+")
_ASCII_WORD = re.compile("[0-9]+|[A-Za-z]+")


def words_of(text: str) -> Words:
    """The words as they were written. In a script without spaces, each character counts as one."""
    return tuple(_ASCII_WORD.findall(text) if text.isascii() else _WORD.findall(unicodedata.normalize("NFKC", text)))


class Cues:
    """A set of phrases, to be looked up in lower-case words."""

    def __init__(self, *languages: str) -> None:
        self._phrases = {words_of(phrase.casefold()) for language in languages for phrase in language.split()}
        self._longest = max(map(len, self._phrases))
        self.words = {phrase[0] for phrase in self._phrases if len(phrase) == 1}
        self.every_word = {word for phrase in self._phrases for word in phrase}
        self._firsts = {phrase[0] for phrase in self._phrases}

    def opens(self, words: Words) -> int:
        """The length of the longest phrase that the words begin with, or 0."""
        if not words or words[0] not in self._firsts:
            return 0
        size = min(self._longest, len(words))
        while size and words[:size] not in self._phrases:
            size -= 1
        return size

    def within(self, words: Words) -> bool:
        if self._firsts.isdisjoint(words):
            return False
        return any(self.opens(words[at:]) for at, word in enumerate(words) if word in self._firsts)


FILLERS = Cues(
    "also and but so then now oh well ok okay yes yeah sure great good_idea good perfect sorry actually correction "
    "please just hi hello hey thanks thank_you a_lot very_much by_the_way one_more_thing",
    "另外 还有 而且 对了 其实 抱歉 好的 好 是的 请 再 现在 你好 谢谢",
    "y también además pero ahora vale sí perdón en_realidad por_favor hola gracias",
    "et aussi mais alors maintenant oui pardon en_fait bonjour merci",
    "und auch außerdem aber jetzt ja ach eigentlich bitte hallo danke",
    "e também mas agora sim desculpe na_verdade olá obrigado obrigada",
)
"""Say nothing at the start of a sentence."""

POLITE = Cues(
    "can_you could_you would_you will_you help_me help_me_to let's i_need_to we_need_to i_want_to i'd_like_to "
    "i_would_like_to i_need_you_to i_want_you_to i'd_like_you_to",
    "帮我 给我 麻烦你 你能 能不能",
    "puedes podrías ayúdame_a",
    "peux-tu pouvez-vous aide-moi_à",
    "kannst_du können_sie hilf_mir",
    "você_pode podes",
)
"""Lead up to a command, even before a question mark."""

ASKS = Cues(
    "who whose what which why how where when_is when_was when_do when_does when_did when_will "
    "is are do_you do_i does did can could should_i",
    "什么 怎么 为什么 如何 哪 谁 请问",
    "qué cómo cuál cuánto cuántos cuántas dónde quién",
    "quel quelle combien comment pourquoi où est-ce",
    "wer was wie warum wo wann welche welcher welches",
    "qual quanto quantos quantas onde quem",
)
"""Open a question, whose mark may be missing."""

INQUIRES = Cues(
    "who whose what which why how where when",
    "qué cómo cuál cuánto cuántos cuántas dónde quién cuándo",
    "quel quelle combien comment pourquoi où quand",
    "wer was wie warum wo wann welche welcher welches",
    "qual quanto quantos quantas onde quem quando",
)
"""Ask for a fact, and not for something to be done."""

CONTINUES = Cues("and what_about how_about and_what_about", "y", "et", "und", "e")
"""Open a fragment that leans on the question before it."""

JOINS = Cues("and or vs versus", "y o", "et ou", "und oder", "e")

ARTICLES = Cues("the a an", "el la los las", "le les", "der die das den dem", "o os as")

PREPOSITIONS = Cues(
    "in on at for from to with under", "en para con", "à pour avec dans", "im am für mit nach", "em no na com"
)

CALENDAR = {
    "month": Cues(
        "january february march april may june july august september october november december",
        "januar februar märz mai juni juli oktober dezember",
    ),
    "weekday": Cues(
        "monday tuesday wednesday thursday friday saturday sunday",
        "montag dienstag mittwoch donnerstag freitag samstag sonntag",
    ),
}
"""Have a capital, and are no name."""

MAKES = Cues(
    "write draft compose generate plan design build implement prepare recommend suggest find calculate compute "
    "determine solve work_out come_up_with put_together make_a make_an make_me give_me_a give_me_an",
    "写 起草 生成 规划 计划 设计 实现 推荐 找 计算",
    "escribe escríbeme escribir redacta planifica planea planear diseña recomienda recomiéndame calcula",
    "écris écrivez écrire rédige rédigez planifie planifiez propose recommande calcule",
    "schreib schreibe schreiben_sie verfasse entwirf plane empfiehl berechne",
    "escreva escreve redija planeje planeie recomende",
)
"""Open a request for something that the answer itself delivers, so that asking again changes nothing in the world."""

ORDERS = Cues(
    "translate rewrite rephrase summarize summarise shorten explain describe tell show give list name repeat compare "
    "create convert check try send email book reserve order buy pay refund transfer delete remove schedule call run "
    "set i_need_a i_need_an i_want_a i_want_an i'd_like_a i'd_like_an i_would_like_a i_would_like_an i'm_looking_for",
    "翻译 总结 解释 介绍 告诉 讲 发 订 预订 买 退 转 删 把",
    "traduce resume explica explícame dime dame envía reserva compra paga borra",
    "traduis traduisez résume explique dis donne envoie réserve achète supprime",
    "übersetze übersetz fasse erkläre erklär nenne sag gib schick schicke sende buche kaufe lösche erstelle",
    "traduza resuma diga envie compre pague apague",
)
"""Open a request of any other kind: a one-off, or an action that may have been taken."""

AMENDS = Cues(
    "add include mention use avoid keep_it keep_the change_the",
    "加 添加 包括 提到 使用 避免",
    "añade agrega incluye menciona usa evita",
    "ajoute ajoutez inclus mentionne utilise évite",
    "füge erwähne verwende vermeide",
    "adicione inclua mencione evite",
)
"""Open an instruction that lasts."""

STATES = Cues(
    "it its the a an my our his her their i we he she they there each every all both one some another "
    "in on at for from to with by under about after before during if when only "
    "make_it make_that change_it go_with",
    "它 他 她 我 每 在 改成",
    "el la los las un una mi mis nuestro yo somos es son hay cada en para con",
    "le l les une mon ma mes notre je j nous il elle c'est chaque pour avec dans",
    "der die das ein eine mein meine unser unsere ich wir er sie jede jeder für mit im am",
    "o os um uma meu minha nosso eu nós ele ela é são há em com",
)
"""Open a statement."""

VERBS = Cues(
    "is are was were has have had will costs",
    "是 有 在 为",
    "es son está tiene cuesta",
    "est sont coûte",
    "ist sind hat kostet",
    "é são tem custa",
)
"""Show a statement when they follow its subject."""

REQUIRES = Cues(
    "must should has_to needs_to at_most at_least prefer is_for it's_for is_about is_in it's_in is_on it's_on",
    "必须 应该 最好 至少 最多 要在 地点 预算",
    "debe deben tiene_que como_máximo al_menos prefiero",
    "doit doivent il_faut au_plus au_moins préfère",
    "muss müssen soll sollen sollte höchstens mindestens",
    "deve devem tem_que tem_de no_máximo pelo_menos prefiro",
)
"""Mark a requirement."""

IT = Cues("it they", "它 必须", "debe", "il elle", "es sie er", "deve")
"""Open a sentence about the thing in hand."""

ASIDES = Cues("i my me about", "我", "yo mi sobre", "je j mon ma sur", "ich mein meine mich über", "eu meu minha")
"""Beside these, a name is as likely to bring up another subject."""

GERMAN = Cues("der die das ein eine ist sind ich mein meine und")
"""Show a sentence in which every noun has a capital."""

NUMBERS = Cues(
    "two three four five six seven eight nine ten eleven twelve twenty thirty forty fifty hundred thousand dozen "
    "half twice double triple third quarter",
    "二 两 三 四 五 六 七 八 九 十 百 千 万 半",
    "dos tres cuatro cinco seis siete ocho nueve diez cien mil mitad doble",
    "deux trois quatre cinq sept huit dix cent mille moitié",
    "zwei drei vier fünf sechs sieben acht neun zehn hundert tausend hälfte doppelt",
    "dois duas três quatro sete oito nove dez cem metade dobro",
)

PLACES = {
    0: Cues(
        "first former 1st", "第一 前者", "primero primera", "premier première", "erste ersten", "primeiro primeira"
    ),
    1: Cues("second 2nd", "第二", "segundo segunda", "deuxième seconde", "zweite zweiten"),
    2: Cues("third 3rd", "第三", "tercero tercera", "troisième", "dritte dritten", "terceiro terceira"),
    -1: Cues("last latter", "最后一 后者", "último última", "dernier dernière", "letzte letzten letztere"),
}
"""Name an option, by its index."""

CHOOSES = Cues(
    "the one option number choice use take pick choose go_with do let's i i'll we we'll like prefer sounds is best",
    "个 种 选 我 就 要 吧",
    "el la opción prefiero",
    "le l option préfère je",
    "der die das den ich nehme nimm",
    "o a opção prefiro",
)
"""Go with a choice, and add nothing to it."""

CORRECTS = Cues(
    "actually correction sorry change", "其实", "perdón cambia", "pardon en_fait", "eigentlich ändere", "desculpe mude"
)
"""Open a sentence that puts a new value in an old one's place."""

LINKS = Cues("the a an to", "el la", "le l à", "der die das den auf", "o para")
"""Come and go as a correction is worded."""

PAUSES = Cues("one_second a_second")
"""Ask for time, and not for an option."""

REJECTS = Cues(
    "not instead_of rather_than", "不是", "en_vez_de en_lugar_de", "pas au_lieu_de", "nicht statt", "em_vez_de"
)
"""Stand before the value that no longer holds."""

OBJECTS = Cues(
    "is_wrong are_wrong that's_wrong it's_wrong still_wrong you_got incorrect not_right not_correct isn't_right "
    "can't_be_right are_you_sure try_again do_it_again redo i_never_said i_didn't_say i_did_not_say not_what_i "
    "you_forgot you_missed you_left_out you_ignored",
    "不对 错了 你确定 重来 你漏了 你忘了",
    "está_mal incorrecto no_es_correcto estás_seguro inténtalo_de_nuevo olvidaste",
    "est_faux tu_es_sûr êtes-vous_sûr réessaie recommence tu_as_oublié",
    "ist_falsch stimmt_nicht bist_du_sicher versuch_es_nochmal",
    "está_errado tem_certeza tente_de_novo você_esqueceu",
)
"""Say that the answer misses the request."""

BESIDE_OBJECTIONS = Cues("that this your answer gave told asked fix have once more hmm", "esto eso ça cela das isso")
"""Come with an objection, and bring up no subject."""

DENIES = Cues(
    "no not nope nothing never n't don't doesn't didn't isn't won't can't", "不 没 别", "pas non nein nicht não"
)
"""Without a new value, these refuse or dispute."""

LEAVES = Cues(
    "bye goodbye i_should i_must stop cancel cancelled canceled forget never_mind nevermind scrap skip ignore "
    "disregard drop_it drop_that "
    "no_longer anymore changed_my_mind is_off called_off hold_off hold_on wait leave_it that's_all that_is_all enough "
    "do_not don't_bother don't_need i_already i've_already we_already myself "
    "topic new_subject different_subject unrelated something_else start_over different_one",
    "停止 停下 取消 算了 不用 不要了 不需要 不去了 别管 忘了 已经 话题 别的",
    "detente cancela cancelado olvida olvídalo déjalo ya_no no_importa tema otra_cosa",
    "arrête annule annulé oublie oubliez laisse_tomber plus_besoin sujet autre_chose",
    "stopp halt abbrechen storniere abgesagt vergiss egal nicht_mehr doch_nicht erledigt thema etwas_anderes",
    "pare cancele esqueça esquece deixa não_preciso assunto outra_coisa",
)
"""Stop a request, or turn away from it."""

THE_ANSWER = Cues(
    "your you_said you_wrote you_gave previous the_above again version wrong incorrect mistake "
    "write_it write_that write_this write_them for_it of_it",
    "你的 你说 上面 刚才 版本 错",
    "tu_respuesta anterior otra_vez versión incorrecto",
    "ta_réponse votre_réponse précédente faux",
    "deine deiner vorherige nochmal falsch",
    "sua_resposta de_novo versão errado",
)
"""Show that a sentence is about what the assistant said."""

COMMON = STATES.words | VERBS.words | ASKS.words | FILLERS.words | DENIES.words
"""Too common to show that two sentences share a subject."""
