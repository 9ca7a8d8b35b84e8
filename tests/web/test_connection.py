"""The page, while its server stops, starts, downloads and changes its key."""

import re
import sys

import pytest
from playwright.sync_api import expect

from tests.support import TOY, Server
from tests.support.hub import Hub
from tests.support.scripts import script
from tools.layout import HUB_ID, REVISION
from tools.random_checkpoint import write_small

from .files import counting, picture
from .playground import KEY, pictures_in

pytestmark = pytest.mark.full

DEFAULT = "minicpm-v-4.7:1b"
UNPINNED_SERVE = f"""
from flm_core.cli import main
from flm_plugins.base.runtime import Source
from flm_plugins.minicpm_v47 import MiniCpmV47
MiniCpmV47.source = Source({HUB_ID!r}, {REVISION!r})
main(["serve"])
"""
"""A plain `flm serve`, but for the checksum of the published weights."""


@pytest.fixture
def hub(tmp_path):
    (tmp_path / "small").mkdir()
    with Hub(write_small(tmp_path / "small"), HUB_ID, REVISION, tmp_path) as hub:
        hub.env["FLM_PRECISION"] = "fp32"  # The quickest to prepare.
        yield hub


def test_a_restart_with_a_key_and_other_models_loses_nothing(visit, tmp_path):
    (tmp_path / "fetched").touch()
    with Server("absent:1", plugins=["scripted"], env={"SCRIPTED_DOWNLOAD": tmp_path / "fetched"}) as server:
        playground = visit(server)
        playground.model.select_option("seeing:1")
        playground.drop(picture())
        playground.ask(script(say=["Before."]))
        playground.begin(script(say=["After."], awaits=str(tmp_path / "restarted")))
        playground.question.fill("A draft")
    expect(playground.errors).to_have_text(re.compile("^The server cannot be reached"))
    expect(playground.turn).to_contain_text("Not answered. The server could not be reached.")
    playground.drop(counting("old.avi"))
    expect(playground.errors.last).to_contain_text("old.avi was left out")
    playground.drop(counting("other.avi", seconds=1))
    expect(playground.errors.last).to_have_text(re.compile("old.avi was left out.*other.avi was left out"))

    (tmp_path / "restarted").touch()
    with Server("scripted:all", "--api-key", KEY, plugins=["scripted"], port=server.port):
        expect(playground.news).to_contain_text("This server needs an API key")
        playground.enter_key("wrong")
        expect(playground.news).to_contain_text("That API key is wrong")
        playground.enter_key(f"{KEY} ")
        expect(playground.frames).to_have_count(6)
        expect(playground.errors).to_have_count(0)
        expect(playground.news).not_to_be_visible()
        expect(playground.model).to_have_value("seeing:1")
        expect(playground.model).not_to_contain_text("absent:1")

        playground.button("Ask again").click()
        expect(playground.turns.locator(".answer")).to_have_text(["Before.", "After."])
        expect(playground.question).to_have_value("A draft")
        assert [len(pictures_in(message)) for message in playground.messages_seen()] == [1, 0, 5, 0, 0]


def test_a_page_from_a_proxy_counts_as_down(scripted):
    def apologise(route):
        route.fulfill(status=502 if route.request.method == "POST" else 200, body="<html>Sorry</html>")

    expect(scripted.model).to_be_visible()
    scripted.page.route("**/*", apologise)
    scripted.begin(script(say=["Back."]))
    expect(scripted.turn).to_contain_text("Not answered")
    expect(scripted.errors).to_have_text(re.compile("^The server cannot be reached"))
    scripted.page.unroute("**/*")
    scripted.button("Ask again").click()
    expect(scripted.answer).to_have_text("Back.")
    expect(scripted.errors).to_have_count(0)


def test_the_key_is_asked_for_once_in_a_tab(visit, strict_server):
    playground = visit(strict_server)
    expect(playground.field("API key")).to_be_focused()
    playground.enter_key(KEY)
    playground.model.select_option("seeing:1")
    playground.page.reload()
    expect(playground.model).to_have_value("seeing:1")
    expect(playground.field("API key")).to_be_hidden()


def test_a_first_download_shows_its_progress_while_other_models_answer(visit, hub):
    hub.pauses["model.safetensors"] = 1 << 20
    with Server(program=[sys.executable, "-c", UNPINNED_SERVE], env=hub.env, ready="port") as server:
        playground = visit(server)
        expect(playground.news).to_contain_text(f"Preparing {DEFAULT}")
        expect(playground.news).to_contain_text(re.compile(r"Downloading model.safetensors: \d\d?%"))
        expect(playground.page.get_by_text("A toy for tests")).to_be_visible()
        playground.set("Max tokens", 2)
        playground.ask("Hello")

        hub.go_on.set()
        expect(playground.model).to_have_value(DEFAULT, timeout=120_000)
        expect(playground.news).not_to_be_visible()
        playground.ask("Hello")
        expect(playground.turns.locator(".model")).to_have_text([TOY, DEFAULT])
        expect(playground.turn).to_contain_text("prompt tokens")
        assert server.get("/health").json()["progress"] is None


def test_a_refused_default_model_leaves_advice_and_the_toy_last(visit, hub):
    hub.refused.add("model.safetensors")
    with Server(env=hub.env, plugins=["scripted"], ready="port") as server:
        playground = visit(server)
        expect(playground.news).to_contain_text(f"Run “flm pull {DEFAULT}” to try again")
        expect(playground.news).to_contain_text("smolvlm:256m")
        expect(playground.model).to_contain_text(re.compile(f"watching:1.*{TOY}"))
        assert playground.ask(script(say=["Still here."])) == "Still here."
