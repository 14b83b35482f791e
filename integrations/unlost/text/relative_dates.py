"""Works out the days that "yesterday", "last week" or "three days ago" mean."""

import re
from collections.abc import Iterator
from datetime import date, timedelta

Day = tuple[int, int, int]
"""Year, month and day. Day 0 stands for the whole month."""

# Each key is a unit and how many of them ago. "days" means every day since then. A phrase that ends in "*" may run
# straight into the next word, as in scripts with no spaces.
_PHRASES = {
    ("day", 2): "day before yesterday, vorgestern, avant-hier, anteayer, antier, anteontem, altro ieri, eergisteren, "
    "i förrgår, i forgårs, przedwczoraj, předevčírem, toissapäivänä, tegnapelőtt, alaltăieri, позавчера, позавчора, "
    "προχθές, أول أمس, שלשום, परसों, hôm kia, 前天*, 一昨日*, おととい*, 그저께*, เมื่อวานซืน*",
    ("day", 1): "yesterday, last night, gestern, hier soir, hier matin, ayer, anoche, ontem, ieri, ahir, gisteren, "
    "igår, i går, wczoraj, včera, jučer, juče, eilen, eile, tegnap, dün, kemarin, вчера, вчора, учора, χθες, χτες, "
    "أمس, بالأمس, البارحة, دیروز, אתמול, कल, hôm qua, 昨天*, 昨晚*, 昨日*, きのう*, 어제*, เมื่อวาน*",
    ("day", 0): "earlier today, this morning, this afternoon, heute morgen, heute früh, ce matin, esta mañana, "
    "hoje cedo, stamattina, vanochtend, сегодня утром, 今天早上*, 今天上午*, 今朝*, 오늘 아침*",
    ("week", 1): "last week, previous week, a week ago, letzte woche, letzten woche, vorige woche, vergangene woche, "
    "semaine dernière, semaine passée, semana pasada, semana passada, settimana scorsa, scorsa settimana, vorige week, "
    "förra veckan, sidste uge, forrige uke, zeszłym tygodniu, ubiegłym tygodniu, minulý týden, viime viikolla, "
    "múlt héten, săptămâna trecută, geçen hafta, minggu lalu, прошлой неделе, минулого тижня, περασμένη εβδομάδα, "
    "الأسبوع الماضي, هفته گذشته, בשבוע שעבר, पिछले हफ्ते, पिछले सप्ताह, tuần trước, 上周*, 上週*, 上个星期*, 上星期*, "
    "先週*, 지난주*, 지난 주*, สัปดาห์ที่แล้ว*",
    ("days", 7): "this week, past week, last few days, past few days, the other day, diese woche, cette semaine, "
    "esta semana, questa settimana, deze week, этой неделе, 这周*, 本周*, 今週*, 이번 주*",
    ("weekend", 1): "last weekend, at the weekend, over the weekend",
    ("month", 1): "last month, previous month, a month ago, letzten monat, letzter monat, mois dernier, mes pasado, "
    "mês passado, mese scorso, scorso mese, vorige maand, förra månaden, sidste måned, forrige måned, "
    "zeszłym miesiącu, minulý měsíc, viime kuussa, múlt hónapban, luna trecută, geçen ay, bulan lalu, прошлом месяце, "
    "минулого місяця, περασμένο μήνα, الشهر الماضي, ماه گذشته, בחודש שעבר, पिछले महीने, tháng trước, 上个月*, 上個月*, "
    "先月*, 지난달*, เดือนที่แล้ว*",
}
_MEANING = {phrase.rstrip("*"): meant for meant, phrases in _PHRASES.items() for phrase in phrases.split(", ")}
_LONGEST_FIRST = sorted(", ".join(_PHRASES.values()).split(", "), key=len, reverse=True)
_SPACED = "|".join(phrase for phrase in _LONGEST_FIRST if not phrase.endswith("*"))
_SPACED_PHRASE = re.compile(rf"(?<!\w)(?:{_SPACED})(?![\w\u0900-\u0963])")
_UNSPACED_PHRASE = re.compile("|".join(phrase.rstrip("*") for phrase in _LONGEST_FIRST if phrase.endswith("*")))
# "Hier" is "yesterday" only in French. In German and Dutch it is "here".
_HIER = re.compile(r"(?<!avant-)\bhier\b")
_FRENCH = re.compile(r"\b(?:nous|vous|tu|on|quoi|que|qu|avons|parlé|dit|ai|le|la|d'hier)\b")

_NUMBERS = "one two three four five six seven eight nine ten".split()  # noqa: SIM905
_COUNT = rf"(\d{{1,3}}|{'|'.join(_NUMBERS)})"
_UNITS = {
    "day": "days?|tagen|jours|días|dias|giorni|dagen|дня|дней|天|日|일",
    "week": "weeks?|wochen|semaines|semanas|settimane|weken|недел[иь]|周|週間|주",
    "month": "months?|monaten|mois|meses|mesi|maanden|месяц(?:а|ев)|个月|か月|ヶ月|개월",
}
_ANY_UNIT = re.compile("|".join(_UNITS.values()))
_AGO = {
    unit: re.compile(
        rf"\b(?:vor|il y a|hace|há) {_COUNT} (?:{names})|"
        rf"(?<![\da-z]){_COUNT} ?(?:{names}) ?(?:ago|fa\b|geleden|назад|前|전)"
    )
    for unit, names in _UNITS.items()
}
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday".split()  # noqa: SIM905
_WEEKDAY = re.compile(
    rf"\b(?:last|past|(?:did|said|told|talked|discussed)\b[^.?!]{{0,60}}\bon) ({'|'.join(_WEEKDAYS)})\b"
)


def days_meant(query: str, today: date) -> list[Day]:
    days = []
    try:
        for unit, count in _mentions(query.lower(), today):
            days += _days(unit, count, today)
    except OverflowError:  # The day would be before the year 1.
        return []
    return days


def _mentions(text: str, today: date) -> Iterator[tuple[str, int]]:
    """Yields each mention of a time as a unit and a count. Cheap tests come first, since most texts mention none."""
    for phrase in (*_SPACED_PHRASE.findall(text), *_UNSPACED_PHRASE.findall(text)):
        yield _MEANING[phrase]
    if "hier" in text and _HIER.search(text) and _FRENCH.search(text):
        yield "day", 1
    if _ANY_UNIT.search(text):
        for unit, pattern in _AGO.items():
            for groups in pattern.findall(text):
                number = "".join(groups)  # Only one of the two groups has matched.
                yield unit, int(number) if number.isdecimal() else _NUMBERS.index(number) + 1
    if "day" in text:
        for name in _WEEKDAY.findall(text):
            days_ago = (today.weekday() - _WEEKDAYS.index(name)) % 7
            yield "day", days_ago or 7  # On a Monday, "last Monday" is a week ago.


def _days(unit: str, count: int, today: date) -> list[Day]:
    if unit == "month":
        year, month = divmod(12 * today.year + today.month - 1 - count, 12)
        return [(year, month + 1, 0)]
    since_that_monday = today.weekday() + 7 * count
    days_ago_by_unit = {
        "day": [count],
        "days": range(count + 1),
        "week": range(since_that_monday - 6, since_that_monday + 1),
        "weekend": [since_that_monday - 5, since_that_monday - 6],
    }
    dates = [today - timedelta(days_ago) for days_ago in days_ago_by_unit[unit]]
    return [(day.year, day.month, day.day) for day in dates]
