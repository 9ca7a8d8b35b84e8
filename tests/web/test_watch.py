"""The Watch mode. The model says yes to a frame that has a white pixel."""

import re

import pytest
from playwright.sync_api import expect

from tests.support import TOY, Server

from .files import picture, plain, video
from .playground import PHONE

pytestmark = pytest.mark.full

QUESTION = "Is the <b>light</b> on?"


class Watching:
    def __init__(self, playground):
        page = playground.page
        self.state = page.locator("#watch-state")
        self.plot = page.get_by_role("slider", name="Probability over time")
        self.rises = page.get_by_role("group", name="Turned true").get_by_role("button")
        self.caption = page.locator("#picked-caption")
        self._picture = page.get_by_role("img", name="The chosen frame")

    def curve(self):
        """Its points, in hundredths of the plot's width and height."""
        points = re.findall(r"([\d.]+),([\d.]+)", self.plot.locator(".curve").get_attribute("d"))
        return [(round(float(x)), 100 - round(float(y))) for x, y in points]

    def brightness(self):
        return self._picture.evaluate("""async (picture) => {
            await picture.decode();
            const context = new OffscreenCanvas(1, 1).getContext("2d");
            context.drawImage(picture, 0, 0);
            return context.getImageData(0, 0, 1, 1).data[0];
        }""")


def test_a_video_is_plotted_and_a_click_shows_the_frame(visit, scripted_server):
    playground = visit(scripted_server, viewport=PHONE)
    watching = Watching(playground)
    playground.watch(QUESTION)
    expect(watching.state).to_contain_text("Waiting for frames")
    playground.drop(video("lights.mp4", plain([20, 60, 255, 255, 100, 255])))
    expect(watching.state).to_have_text("Watched 6 of 6 frames")
    expect(playground.page.get_by_text(QUESTION)).to_be_visible()
    assert watching.curve() == [(8, 5), (25, 5), (42, 95), (58, 95), (75, 5), (92, 95)]
    expect(watching.rises).to_have_text(["2.5 s", "5.5 s"])

    watching.plot.click(position={"x": 0.27 * watching.plot.bounding_box()["width"], "y": 20})
    expect(watching.caption).to_have_text("1.5 s: 5% yes")
    assert watching.brightness() == pytest.approx(60, abs=5)
    playground.page.keyboard.press("ArrowLeft")
    expect(watching.plot).to_have_attribute("aria-valuetext", "0.5 s: 5% yes")
    watching.rises.first.click()
    expect(watching.caption).to_have_text("2.5 s: 95% yes")
    assert watching.brightness() > 250
    assert playground.page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    playground.set("Threshold", 0.99)
    expect(playground.page.get_by_text("Not true in any frame")).to_be_visible()


def test_the_camera_is_watched_live_through_an_outage_until_it_stops(scripted):
    watching = Watching(scripted)
    scripted.set("Frames per second", 10)
    scripted.set("Max frames", 2)
    scripted.button("Use camera").click()
    scripted.watch(QUESTION)
    expect(watching.state).to_have_text(re.compile(r"Watching live: ([4-9]|\d\d+) frames"))
    scripted.page.route("**/v1/decisions", lambda route: route.abort())
    expect(watching.state).to_have_text("Waiting for the server…")
    before = len(watching.curve())
    scripted.page.unroute("**/v1/decisions")
    expect(watching.state).to_contain_text("Watching live")
    places = [x for x, _ in watching.curve()]
    assert len(places) > before and places == sorted(places)

    scripted.field("Yes-or-no question").fill("Another?")
    scripted.page.keyboard.press("Enter")
    expect(scripted.page.locator("#watched-question")).to_have_text("Another?")
    scripted.button("Stop camera").click()
    expect(watching.state).to_contain_text("Watched")


def test_a_watch_whose_model_has_gone_says_so(visit):
    with Server("scripted:all", plugins=["scripted"]) as server:
        playground = visit(server)
        playground.button("Use camera").click()
        playground.watch(QUESTION)
        expect(Watching(playground).state).to_contain_text("Watching live")
    with Server(TOY, port=server.port):
        expect(playground.model).to_have_value(TOY)
        expect(playground.page.locator("#watch-error")).to_contain_text("sensing:1")


def test_a_run_that_fails_leaves_the_last_plot_and_an_error_that_goes_with_its_model(scripted):
    watching = Watching(scripted)
    scripted.drop(picture())
    scripted.watch(QUESTION)
    expect(watching.state).to_have_text("Watched 1 of 1 frame")
    fault = {"error": {"message": "It broke."}}
    scripted.page.route("**/v1/decisions", lambda route: route.fulfill(status=500, json=fault))
    scripted.watch("Another?")
    expect(scripted.errors).to_have_text("It broke.")
    expect(scripted.page.get_by_text(QUESTION)).to_be_visible()

    scripted.model.select_option("seeing:1")
    expect(scripted.errors).to_contain_text("Models that do: scripted:all, sensing:1")
    expect(scripted.button("Watch")).to_be_disabled()
    scripted.model.select_option("scripted:all")
    expect(scripted.errors).to_have_count(0)
