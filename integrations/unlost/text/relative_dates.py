"""The days that "yesterday", "last week" or "three days ago" mean."""

import re
from collections.abc import Iterator
from datetime import date, timedelta

Day = tuple[int, int, int]
"""Year, month and day. Day 0 stands for the whole month."""

# Words of scripts with no spaces, and those that take a suffix, end in "*".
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
_WORDS = re.compile(rf"(?<!\w)(?:{'|'.join(one for one in _LONGEST_FIRST if one[-1] != '*')})" r"(?![\w\u0900-\u0963])")
_RUNS = re.compile("|".join(one[:-1] for one in _LONGEST_FIRST if one[-1] == "*"))
# "Hier" is "here" in German and Dutch.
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
    try:
        return [day for unit, count in _mentions(query.lower(), today) for day in _days(unit, count, today)]
    except OverflowError:  # Before the year 1.
        return []


def _mentions(text: str, today: date) -> Iterator[tuple[str, int]]:
    yield from (_MEANING[phrase] for phrase in (*_WORDS.findall(text), *_RUNS.findall(text)))
    if "hier" in text and _HIER.search(text) and _FRENCH.search(text):
        yield "day", 1
    for unit, pattern in _AGO.items() if _ANY_UNIT.search(text) else ():
        for number in map("".join, pattern.findall(text)):
            yield unit, int(number) if number.isdecimal() else _NUMBERS.index(number) + 1
    for name in _WEEKDAY.findall(text) if "day" in text else ():
        yield "day", (today.weekday() - _WEEKDAYS.index(name) - 1) % 7 + 1


def _days(unit: str, count: int, today: date) -> list[Day]:
    if unit == "month":
        year, month = divmod(12 * today.year + today.month - 1 - count, 12)
        return [(year, month + 1, 0)]
    monday = today.weekday() + 7 * count
    ago = {
        "day": [count],
        "days": range(count + 1),
        "week": range(monday - 6, monday + 1),
        "weekend": [monday - 5, monday - 6],
    }
    return [(day.year, day.month, day.day) for day in (today - timedelta(days) for days in ago[unit])]
