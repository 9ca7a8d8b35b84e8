"""Asking, stopping and copying; by keyboard, on a phone and with a key."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support import Server, wait_until
from tests.support.scripts import job_of, script

from .playground import picture_file

pytestmark = pytest.mark.full

KEY = "sésame-123"
PICTURE = picture_file(np.random.default_rng(0).integers(0, 256, (224, 398, 3), np.uint8))


@pytest.fixture(scope="module")
def keyed_server():
    with Server("scripted:all", "--api-key", KEY, "--max-raw-mb", 1, plugins=["scripted"]) as server:
        yield server


def enter_key(playground, key):
    expect(playground.page.get_by_label("API key")).to_be_focused()
    playground.page.get_by_label("API key").fill(key)
    playground.page.keyboard.press("Enter")


def test_answers_are_text(scripted):
    pieces = ["<img src=x onerror=alert(1)>", "<b>bold</b>\n", "data: [DONE]\n", "猫 🎞️"]
    assert scripted.ask(script(say=pieces)) == "".join(pieces)
    expect(scripted.turn.locator("img, b")).to_have_count(0)


def test_stopping_in_prefill_ends_the_work_and_gives_the_question_back(scripted, scripted_server):
    question = script(tag="page-prefill", tokens=2000, prefill=2000, pause=0.05)
    scripted.begin(question)
    expect(scripted.turn).to_contain_text("of 2,000 tokens")
    wait_until(lambda: 3 < scripted.page.get_by_role("progressbar").evaluate("bar => bar.value") < 2000)
    scripted.button("Stop").click()
    expect(scripted.question).to_have_value(question)
    wait_until(lambda: job_of(scripted_server, "page-prefill")["ended"], 10)
    assert len(scripted.messages_seen()) == 1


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
    keyboard.insert_text(script(tag="page-keys", say=["more "], repeat=500, pause=0.1))
    keyboard.press("Enter")
    expect(scripted.answer).to_contain_text("more more")
    keyboard.press("Escape")
    expect(scripted.turn).to_contain_text("Stopped")
    wait_until(lambda: job_of(scripted_server, "page-keys")["ended"], 10)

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


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_nothing_overflows_a_narrow_screen(visit, scripted_server, scheme):
    playground = visit(scripted_server, viewport={"width": 320, "height": 640}, color_scheme=scheme)
    playground.choose(*[PICTURE] * 5)
    playground.ask(script(say=["long" * 100]))
    playground.copied("Copy as curl")
    assert playground.page.evaluate("document.documentElement.scrollWidth") == 320
    assert playground.answer.evaluate("answer => answer.scrollWidth") < 320


def test_an_api_key_and_a_limit(visit, keyed_server):
    playground = visit(keyed_server)
    enter_key(playground, "wrong")
    expect(playground.page.get_by_text("That API key is wrong")).to_be_visible()
    enter_key(playground, f"{KEY} ")
    assert playground.ask(script(say=["in"])) == "in"

    playground.page.reload()
    playground.choose(*[PICTURE] * 4)
    expect(playground.cost).to_contain_text("--max-raw-mb")
    playground.begin("Too much?")
    expect(playground.page.get_by_role("alert")).to_contain_text("--max-raw-mb")
    expect(playground.question).to_have_value("Too much?")


@pytest.mark.parametrize(("keyed", "model"), [(False, "seeing:1"), (True, "scripted:all")])
def test_the_copied_programs_send_what_the_page_sends(visit, request, tmp_path, keyed, model):
    playground = visit(request.getfixturevalue("keyed_server" if keyed else "scripted_server"))
    if keyed:
        enter_key(playground, KEY)
    playground.page.get_by_label("Model").select_option(model)
    playground.choose(PICTURE, PICTURE)
    playground.ask(script(say=["An earlier answer."]))
    seen = json.loads(playground.ask('It\'s "$HOME", `date`, \\n, $& and 猫 🎞️\nJSON\n"shape": [1,  2]'))

    def run(button, interpreter):
        code = playground.copied(button)
        assert KEY not in code
        (tmp_path / "copied").write_text(code, encoding="utf-8")
        variables = os.environ | {"FLM_API_KEY": KEY}
        return json.loads(subprocess.check_output([interpreter, tmp_path / "copied"], env=variables))

    assert run("Copy as Python", sys.executable) == seen
    assert json.loads(run("Copy as curl", "sh")["choices"][0]["message"]["content"]) == seen

    playground.button("Copy as curl").click()
    with playground.page.expect_download() as download:
        playground.page.get_by_role("link", name="Save ask.sh").click()
    assert download.value.path().read_bytes() == (tmp_path / "copied").read_bytes()


def test_the_page_waits_for_a_model_that_is_being_fetched(visit, tmp_path):
    variables = {"SCRIPTED_DOWNLOAD": tmp_path / "done"}
    with Server("absent:1", plugins=["scripted"], env=variables, ready="port") as server:
        playground = visit(server)
        expect(playground.page.get_by_text("Preparing absent:1")).to_be_visible()
        (tmp_path / "done").touch()
        assert playground.ask(script(say=["here"])) == "here"
    playground.begin("Still there?")
    expect(playground.page.get_by_role("alert")).to_have_text("The server cannot be reached.")
    expect(playground.question).to_have_value("Still there?")
