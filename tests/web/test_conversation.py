"""Asking, stopping and copying; by keyboard, on a phone and with a key."""

import json
import os
import re
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.support import wait_until
from tests.support.scripts import job_of, script, wait_for_requests

from .files import counting, noise, picture
from .playground import KEY, PHONE

pytestmark = pytest.mark.full

PICTURE = picture(pixels=noise(224, 398))
ENDLESS = {"say": ["more "], "repeat": 10**6, "pause": 0.1}


def test_answers_are_text(scripted):
    pieces = ["<img src=x onerror=alert(1)>", "<b>bold</b>\n", "data: [DONE]\n", "猫 🎞️"]
    assert scripted.ask(script(say=pieces)) == "".join(pieces)
    expect(scripted.turn.locator("img, b")).to_have_count(0)


def test_stopping_in_prefill_ends_the_work_and_gives_the_question_back(scripted, scripted_server):
    question = script(tag="page-prefill", tokens=2000, prefill=2000, pause=0.05)
    scripted.begin(question)
    expect(scripted.turn).to_contain_text("of 2,000 tokens")
    wait_until(lambda: 3 < scripted.page.get_by_role("progressbar").evaluate("bar => bar.value") < 2000)
    scripted.button("Stop").dblclick(delay=50)  # The second click lands on Ask.
    expect(scripted.question).to_have_value(question)
    wait_until(lambda: job_of(scripted_server, "page-prefill")["ended"])
    assert len(scripted.chats) == 1
    assert len(scripted.messages_seen()) == 1


def test_a_double_click_on_ask_asks_once_and_does_not_stop(scripted):
    scripted.question.fill(script(say=["a"], repeat=10, pause=0.05))
    scripted.button("Ask").dblclick()
    assert scripted.finished_answer() == "a" * 10
    expect(scripted.turns).to_have_count(1)


def test_the_wait_in_the_queue_is_shown_and_counted(scripted, scripted_server):
    hog = script(memory=10**6, **ENDLESS)
    with scripted_server.begin_chat(hog, max_tokens=10**6):
        wait_for_requests(scripted_server, running=1, waiting=0)
        scripted.begin(script(say=["At last."], memory=10**6))
        expect(scripted.turn).to_contain_text(re.compile(r"Waiting for the model: ([2-9]|\d\d) s"))
    assert scripted.finished_answer() == "At last."
    times = re.search(r"First token in ([\d.]+) s, of which ([\d.]+) s waiting", scripted.turn.text_content())
    assert min(map(float, times.groups())) >= 2


def test_each_answer_names_its_model(scripted):
    scripted.ask(script(say=["One."]))
    scripted.model.select_option("seeing:1")
    assert len(scripted.messages_seen()) == 3
    expect(scripted.turns.locator(".model")).to_have_text(["scripted:all", "seeing:1"])


def test_by_keyboard_alone(scripted, scripted_server):
    page, keyboard = scripted.page, scripted.page.keyboard
    expect(scripted.button("Ask")).to_be_enabled()

    def tab_to(control):
        for _ in range(20):
            keyboard.press("Tab")
            if control.evaluate("control => control === document.activeElement"):
                return
        pytest.fail(f"Tab does not reach {control}")

    with page.expect_file_chooser() as chooser:
        tab_to(scripted.button("Choose files"))
        keyboard.press("Enter")
    chooser.value.set_files(PICTURE)
    expect(scripted.cost).to_contain_text("83 of")
    tab_to(scripted.question)
    keyboard.insert_text(script(tag="page-keys", **ENDLESS))
    keyboard.press("Enter")
    expect(scripted.answer).to_contain_text("more more")
    keyboard.press("Escape")
    expect(scripted.turn).to_contain_text("Stopped")
    wait_until(lambda: job_of(scripted_server, "page-keys")["ended"])

    said = scripted.answer.text_content()
    for key in ("a", "Shift+Enter", "b", "Enter"):
        keyboard.press(key)
    _, answer, follow_up = json.loads(scripted.finished_answer())["messages"]
    assert (answer["parts"], follow_up["parts"]) == ([said], ["a\nb"])
    tab_to(scripted.button("Start over"))
    keyboard.press("Space")
    expect(page.get_by_role("article")).to_have_count(0)


def test_a_late_failure_keeps_what_was_said(scripted):
    assert scripted.ask(script(say=["half"], fail="late")) == "half"
    expect(scripted.page.get_by_role("alert")).to_contain_text("could not answer")
    assert scripted.messages_seen()[1]["parts"] == ["half"]
    expect(scripted.errors).to_have_count(0)


def test_on_a_phone_a_long_answer_to_a_tall_question_stays_in_view_with_stop(visit, scripted_server):
    playground = visit(scripted_server, viewport=PHONE)
    playground.drop(PICTURE)
    question = script(say=["line\n" * 5], repeat=10**6, pause=0.05)
    playground.begin(question[:-1] + "\n" * 60 + "}")
    expect(playground.answer).to_contain_text("line " * 60)
    expect(playground.button("Stop")).to_be_in_viewport(ratio=1)
    expect(playground.turn.locator(".facts")).to_be_in_viewport(ratio=0.9)  # It follows the last word.

    log = playground.page.get_by_role("log")
    log.evaluate("log => log.scrollTop = 0")
    expect(playground.answer).to_contain_text(" ".join(playground.answer.text_content().split()) + " line")
    assert log.evaluate("log => log.scrollTop") == 0


def test_nothing_overflows_a_narrow_screen(visit, scripted_server):
    playground = visit(scripted_server, viewport={"width": 320, "height": 640})
    playground.choose(*[PICTURE] * 5)
    playground.ask(script(say=["long" * 100]))
    playground.copied("Copy as curl")
    assert playground.page.evaluate("document.documentElement.scrollWidth") == 320
    assert playground.answer.evaluate("answer => answer.scrollWidth") < 320


@pytest.mark.parametrize(("keyed", "model"), [(False, "seeing:1"), (True, "watching:1")])
def test_the_copied_programs_send_what_the_page_sends(request, tmp_path, keyed, model):
    playground = request.getfixturevalue("strict" if keyed else "scripted")
    playground.model.select_option(model)
    playground.set("Max tokens", "")
    playground.choose(PICTURE, counting())
    playground.ask(script(say=["An earlier answer."]))
    question = 'It\'s "$HOME", `date`, \\n, $& and 猫 🎞️\nJSON\n"video": true, [\n1,  2]'
    seen = json.loads(playground.ask(question))
    assert seen["max_tokens"] == 4096

    def run(button, *interpreter, key=KEY):
        code = playground.copied(button)
        assert KEY not in code and "FLM_API_KEY" in code.partition("\n")[0]
        (tmp_path / "copied").write_text(code, encoding="utf-8")
        variables = os.environ | ({"FLM_API_KEY": key} if keyed else {})
        return subprocess.run([*interpreter, tmp_path / "copied"], env=variables, capture_output=True)

    python = sys.executable, "-S"  # It has the standard library alone.
    assert json.loads(run("Copy as Python", *python).stdout) == seen
    if keyed:
        assert run("Copy as Python", *python, key="").stderr.strip().endswith(b"Set FLM_API_KEY.")
    reply = json.loads(run("Copy as curl", "sh").stdout)
    assert json.loads(reply["choices"][0]["message"]["content"]) == seen

    playground.button("Copy as curl").click()
    with playground.page.expect_download() as download:
        playground.page.get_by_role("link", name="Save ask.sh").click()
    assert download.value.path().read_bytes() == (tmp_path / "copied").read_bytes()
