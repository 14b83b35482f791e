"""The replay's page in a real browser."""

from tests.browser import SHOWN, tab, visit  # noqa: F401
from tests.unlost.data.stock import assistant, user
from tests.unlost.reports.replay.chats import agent_run, log, talk
from tests.unlost.reports.replay.test_replay import run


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
    assert "past the window · unlost" in page.inner_text("#without")
    page.keyboard.press("Escape")
    page.wait_for_selector(".turn:focus")
    assert page.locator(".turn").count() == page.locator(".sample").count() == len(result.samples)


def test_the_url_names_a_turn_and_markup_stays_text(tmp_path, visit):  # noqa: F811
    nasty = "</script><img src=x onerror=alert(1)> $data $style"
    chats = {"calm": talk(2)[:2], nasty: [user(nasty), assistant("ok"), *agent_run(2000)]}
    run(log(tmp_path, **chats), out=tmp_path)
    page = visit(tmp_path / "replay.html", "#conversation=2&turn=3")
    page.wait_for_selector("#with .part")
    assert page.inner_text("#turn-title") == f"{nasty}, turn 3" and "1 cut" in page.inner_text("#with-facts")
    assert "unlost cuts it" in page.inner_text("#without") and page.locator("img").count() == 0
    page.click("#back")
    page.select_option("#kind", "cut")
    assert page.locator("#conversations b").all_inner_texts() == [nasty]
