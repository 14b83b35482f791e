"""The replay's page in a real browser."""

from tests.browser import SHOWN, tab, visit  # noqa: F401
from tests.unlost.data.stock import assistant, user
from tests.unlost.reports.replay.chats import agent_run, log, run, small_talk, talk


def squashed(texts):
    return "".join("".join(texts).split())


def side(page, name):
    return squashed(text for _, text in page.evaluate(SHOWN.replace("'.part'", f"'#{name} .part'")))


def test_each_changed_turn_shows_both_prompts_as_they_are_sent(tmp_path, visit):  # noqa: F811
    chat, asked = talk(14), []
    result = run(log(tmp_path, a=chat), samples=99, model=lambda sent: asked.append(sent) or "ok", out=tmp_path)
    page = visit(tmp_path / "replay.html")
    page.locator(".turn").first.click()
    for sample, sent in zip(result.samples, asked[1::2], strict=True):
        page.wait_for_selector(f"#turn-title:text-is('a, turn {sample['turn']}')")
        assert side(page, "with") == squashed(message["content"] for message in sent)
        assert side(page, "without") == squashed(message["content"] for message in chat[: 2 * sample["turn"] - 1])
        page.keyboard.press("j")
    assert "trimming drops it · unlost" in page.inner_text("#without")
    page.keyboard.press("Escape")
    page.wait_for_selector(".turn:focus")
    assert page.locator(".turn").count() == page.locator(".sample").count() == len(result.samples)


def test_the_url_names_a_turn_and_markup_stays_text(tmp_path, visit):  # noqa: F811
    nasty = "</script><img src=x onerror=alert(1)> $data $style"
    chats = {"calm": talk(2)[:2], nasty: [user(nasty), assistant("ok"), *agent_run(2000)]}
    run(log(tmp_path, **chats), out=tmp_path)
    page = visit(tmp_path / "replay.html", "#conversation=2&turn=3")
    page.wait_for_selector("#with .part")
    assert page.inner_text("#turn-title") == f"{nasty}, turn 3" and "Trimming cannot" in page.inner_text(
        "#without-facts"
    )
    assert "unlost cuts it" in page.inner_text("#without") and page.locator("img").count() == 0
    page.click("#back")
    page.select_option("#kind", "cut")
    assert page.locator("#conversations b").all_inner_texts() == [nasty]


def booking(turns=14):
    told = [user("My booking code is ZX-4471."), assistant("Noted.")]
    return [*told, *small_talk(turns), user("What was my booking code?"), assistant("It is ZX-4471.")]


def test_the_page_begins_as_the_terminal_does_and_rounds_alike(tmp_path, visit):  # noqa: F811
    # One turn in eight is 12.5%, which Python rounds down and JavaScript up.
    result = run(log(tmp_path, a=[*small_talk(7), user("word " * 200), assistant("ok")]), out=tmp_path)
    page = visit(tmp_path / "replay.html")
    assert page.inner_text("main p") == result.verdict
    shown = [row.split("\t") for row in page.locator("tr").all_inner_texts()]
    lines = [line for line in str(result).splitlines() if line.startswith("|") and "---" not in line]
    assert shown == [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]
    assert ["The whole history does not fit", "1", "12%"] in shown


def test_a_message_is_labelled_by_what_the_other_pane_holds_of_it(tmp_path, visit):  # noqa: F811
    run(log(tmp_path, a=booking()), strategy=None, out=tmp_path)
    page = visit(tmp_path / "replay.html", "#conversation=1&turn=16")
    page.wait_for_selector("#with .part")
    assert "trimming drops it · unlost quotes it whole" in page.inner_text("#without .part")
    assert "My booking code is ZX-4471." in page.inner_text("#with")
    assert "ZX-4471" in page.inner_text("#without-missing") and not page.inner_text("#with-missing")
    page.click("#back")
    page.select_option("#kind", "details_gained")
    page.wait_for_selector(".turn")
    assert page.locator(".turn .asked").all_inner_texts() == ["What was my booking code?"]


def test_the_jump_brings_each_difference_into_view_in_both_panes(tmp_path, visit):  # noqa: F811
    run(log(tmp_path, a=booking(160)), 3000, strategy=None, out=tmp_path)
    page = visit(tmp_path / "replay.html", "#conversation=1&turn=162")
    page.wait_for_selector("#with .part")
    count = int(page.inner_text("#difference").split()[0])
    assert count > 1 and "ZX-4471." not in page.inner_text("#without"), "a long history shows only its end at first"

    page.click("#next-difference")
    assert page.inner_text("#difference") == f"Difference 1 of {count}"
    for pane in ("#without", "#with"):
        assert "My booking code is ZX-4471." in page.inner_text(f"{pane} .current")
        offset = page.locator(f"{pane} .current").first.bounding_box()["y"] - page.locator(pane).bounding_box()["y"]
        assert abs(offset) < 5
    page.keyboard.press("n")
    assert page.inner_text("#difference") == f"Difference 2 of {count}"
    page.keyboard.press("p")
    page.click("#previous-difference")
    assert page.inner_text("#difference") == f"Difference {count} of {count}"
