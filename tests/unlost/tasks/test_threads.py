import doctest
import os
import random
import subprocess
import sys

import pytest

from unlost.tasks import threads
from unlost.tasks.exchanges import Exchange
from unlost.tasks.threads import Post, thread_of

WORK = [
    Exchange("We need a database migration from MySQL to Postgres.", "Copy the schema first, then replicate the rows."),
    Exchange("And the rollback?", "Keep the old server for a week."),
    Exchange("Suggest a wedding venue near Porto.", "A vineyard in the Douro valley seats ninety guests."),
    Exchange("Is it expensive?", "About four thousand euros."),
    Exchange("My sourdough loaf is dense.", "Feed the starter twice and let the dough rise longer."),
    Exchange("How long will Postgres take to replicate?", "Two hours. Shall I schedule the copy?"),
    Exchange("Yes, do that.", "Scheduled."),
    Exchange("My bicycle chain keeps slipping.", "The cassette is probably worn."),
    Exchange("Which flour suits a sourdough starter?", "Rye flour ferments fastest."),
    Exchange("Can the vineyard feed vegan guests?", "The venue has a vegan menu."),
]
MIGRATION, WEDDING, BREAD = [0, 1, 5, 6], [2, 3, 9], [4, 8]


def thread(earlier, question, speaker=""):
    return thread_of([Post.of(turn) for turn in [*earlier, Exchange(question, speaker=speaker)]])


def said(*lines):
    return [Exchange(text, speaker=speaker) for speaker, text in lines]


def older_thread(earlier, question, speaker):
    """The thread among these turns, once other talk has followed them."""
    chatter = said(*[("Zed", "Lovely weather.")] * 20)
    return [index for index in thread(earlier + chatter, question, speaker) if index < len(earlier)]


@pytest.mark.parametrize("speaker", ["", "Ines"])
@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("Summarise the database migration", MIGRATION),
        ("Summarise the migration", MIGRATION),
        ("Why was my loaf dense?", BREAD),
        ("Make that shorter.", WEDDING),
        ("And the parking?", []),
        ("Summarise our whole conversation.", []),
        ("Does the database migration clash with the wedding?", sorted(MIGRATION + WEDDING)),
        ("How do volcanoes form islands?", []),
        ("Explain photosynthesis.", []),
    ],
)
def test_one_user_gets_the_subjects_that_the_question_is_about(question, expected, speaker):
    assert thread([turn._replace(speaker=speaker) for turn in WORK], question, speaker) == expected


def test_a_subject_is_found_without_answers():
    assert thread([Exchange(turn.question) for turn in WORK], "Summarise the database migration") == MIGRATION


def test_a_subject_may_be_an_everyday_word():
    assert thread([Exchange("Test my website.", "Fine."), *WORK[4:5]], "Summarise the website") == [0]


def test_subjects_are_found_in_chinese():
    earlier = [
        Exchange("我们要做数据库迁移。", "先复制表结构，再同步数据。"),
        Exchange("那回滚呢？", "旧服务器保留一周。"),
        Exchange("推荐一个杭州的婚礼场地。", "西湖边的茶园能坐九十位宾客。"),
        Exchange("同步数据要多久？", "大约两小时。"),
        Exchange("茶园有素食菜单吗？", "有，宾客可以预订。"),
    ]
    assert thread(earlier, "总结一下数据库迁移") == [0, 1, 3]
    assert thread(earlier, "再详细一点") == [2, 4]


def test_a_subject_is_found_in_another_grammatical_case():
    earlier = [Exchange("Нужна миграция базы данных.", "Скопируйте схему."), Exchange("Посоветуй зал для свадьбы.")]
    assert thread(earlier, "Опиши миграцию") == [0]


@pytest.mark.parametrize(
    ("name", "mention"),
    [
        ("ines", "ines: "),
        ("ines_duarte", "@ines_duarte "),
        ("Ines_Duarte", "ines duarte, "),
        ("Inês Duarte", "@Ines "),
        ("Ines", "Ines's right, "),
        ("Bo", "Bo, "),
        ("user_1", "@user_1 "),
        ("U02AB9XK7", "<@U02AB9XK7> "),
        ("王小明", "王小明你好，"),
    ],
)
def test_naming_a_person_joins_their_thread(name, mention):
    earlier = said(
        (name, "My printer jams."),
        ("user_12", "Who wants lunch?"),
        ("Bo Chen", "The lift is broken."),
        ("Kofi", f"{mention}open the rear tray"),
        ("Lena", "user_12: pizza"),
    )
    assert older_thread(earlier, "Did the paper come loose?", "Kofi") == [0, 3]
    assert older_thread(earlier, f"{mention}buy thinner paper", "Newcomer") == [0, 3]


def test_what_a_person_said_long_ago_is_found():
    earlier = said(("Ines", "The venue is booked."), ("Kofi", "I dislike the venue."), ("Lena", "Lunch is late."))
    assert older_thread(earlier, "What did Ines say about the venue?", "Omar") == [0]
    assert older_thread(earlier, "Which venue was chosen?", "Omar") == [0, 1]


def test_whoever_opened_a_thread_does_not_follow_the_helper_to_another():
    earlier = said(
        ("Ines", "My printer jams."),
        ("Kofi", "Ines: open the tray"),
        ("Lena", "The lift is broken."),
        ("Kofi", "Lena: take the stairs"),
        ("Ines", "Kofi: nothing came loose"),
    )
    assert older_thread(earlier, "Still stuck.", "Ines") == [0, 1, 4]
    assert older_thread(earlier, "Ines: pull harder", "Kofi") == [0, 1, 4]
    assert older_thread(earlier, "Ten floors!", "Lena") == [2, 3]


def test_a_recent_remark_to_nobody_is_sent_unless_the_subject_is_new():
    earlier = said(("Ines", "My printer jams."), ("Kofi", "Open the tray."), ("Lena", "Kofi: lunch?"))
    assert thread(earlier, "Nothing comes loose.", "Ines") == [0, 1]
    assert thread(earlier, "How do volcanoes form islands?", "Omar") == []


def test_a_newcomer_joins_by_a_keyword_or_by_following_up():
    earlier = said(("Ines", "My printer jams."), ("Kofi", "Ines: open the tray"), ("Lena", "Lunch is pizza."))
    assert older_thread(earlier, "Which printer model?", "Omar") == [0, 1]
    assert thread(earlier[:2], "Is it plugged in?", "Omar") == [0, 1]


def test_a_group_that_talks_to_the_assistant_is_sorted_by_subject():
    earlier = [turn._replace(speaker=["Ines", "Kofi", "Lena"][index % 3]) for index, turn in enumerate(WORK)]
    assert thread(earlier, "Summarise the database migration", "Ines") == MIGRATION
    assert thread(earlier, "Make that shorter.", "Lena") == sorted(WEDDING + BREAD)
    assert thread(earlier, "What did Lena say?", "Omar") == BREAD


def test_answered_and_unanswered_turns_come_together():
    earlier = [WORK[2]._replace(speaker="Ines"), *said(("Kofi", "The venue is too far."), ("Lena", "Lunch is late."))]
    assert older_thread(earlier, "Which venue was chosen?", "Omar") == [0, 1]


def test_no_posts_have_no_thread():
    assert thread_of([]) == thread([], "Hello") == []


def random_posts(seed):
    chance = random.Random(seed)
    names = chance.choice([[""], ["", "Ines", "ines", "Ines Duarte", "王小明", "(*", "_"]])
    pieces = [*names, *" ".join(turn.question for turn in WORK).split(), "数据库", "🙂", "\n", "\x00"]

    def text():
        return " ".join(chance.choices(pieces, k=chance.choice([0, 1, 3, 9])))

    return [Post.of(Exchange(text(), text(), False, chance.choice(names))) for _ in range(chance.randint(1, 30))]


def test_any_thread_is_a_rising_list_of_earlier_posts():
    for seed in range(100):
        posts = random_posts(seed)
        found = thread_of(posts)
        assert found == [index for index in range(len(posts) - 1) if index in found]


def test_the_hash_seed_changes_nothing():
    code = f"from {__name__} import *; print([thread_of(random_posts(seed)) for seed in range(40)])"
    path = os.pathsep.join(sys.path)
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", code], env={**os.environ, "PYTHONHASHSEED": seed, "PYTHONPATH": path}
        )
        for seed in "12"
    }
    assert len(outputs) == 1


def test_the_example_in_the_docstring():
    assert doctest.testmod(threads) == (0, 2)


@pytest.mark.parametrize("subjects", [["tax return"], ["tax return", "wedding menu", "roof repair", "marathon plan"]])
def test_words_that_every_turn_has_tie_no_subjects_together_and_hide_none(subjects):
    names = subjects * 5
    earlier = [Exchange(f"About the {name}: what is the next step?", "Check each item carefully.") for name in names]
    assert thread(earlier, "Summarise the tax return") == list(range(0, len(names), len(subjects)))
