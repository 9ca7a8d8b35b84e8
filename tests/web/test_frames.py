"""From files, the camera and the settings to what the model is given."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.media.samples import numbered
from tests.support import wait_until
from tests.support.scripts import script

from .files import FASTSTART, counting, cut_short, digest, ffmpeg, file, noise, picture, plain, video
from .playground import digests, pictures_in, timed_numbers

pytestmark = pytest.mark.full

EACH_SECOND = [(0.5, 2), (1.5, 7), (2.5, 12), (3.5, 17)]
"""The frames that a `counting` video gives by default."""


def grainy(name, *options):
    """Its bytes are spread evenly over its four seconds."""
    return video(name, [noise(48, 64, seed) for seed in range(20)], *options)


def test_the_toy_sees_a_video_and_a_follow_up_uses_the_cache(visit, toy_server):
    playground = visit(toy_server)
    colours = (220, 30, 30), (30, 180, 30), (30, 30, 220), (230, 220, 30)
    playground.question.fill("Describe the video.")
    playground.choose(video("colours.mp4", plain(colours, 224, 398)))
    expect(playground.frames).to_have_text(["0.5 s", "1.5 s", "2.5 s", "3.5 s"])
    expect(playground.cost).to_have_text(re.compile(r"^\d{3} of"))
    counted = playground.cost.text_content().split()[0]

    assert playground.ask("Describe the video.") == "red green blue yellow"
    expect(playground.turn).to_contain_text(f"{counted} prompt tokens")
    assert playground.ask("What colours do you see?") == "red green blue yellow"
    assert int(playground.turn.get_by_text("from the cache").text_content().split()[0]) > 4 * 66
    assert len({chat.headers["x-session-id"] for chat in playground.chats}) == 1


def test_what_cannot_be_added_is_explained_and_costs_nothing(visit, scripted_server):
    playground = visit(scripted_server, permissions=())
    playground.set("Max frames", 3)
    playground.drop(picture())
    playground.ask(script(say=["A photograph."]))
    refusals = {
        "<i>notes.txt was left out. It is neither a picture nor": [file("<i>notes.txt", b"no pixels")],
        "cut-a.jpeg was left out. It is cut short": [cut_short(picture("a.jpeg", noise(64, 64)))],
        "cut-counting.mp4 was left out. It is cut short": [cut_short(counting())],
        "none.mp4 was left out. It is empty": [file("none.mp4", b"")],
        "hum.mp4 was left out. It has sound, and no": [ffmpeg("hum.mp4", "-f", "lavfi", "-i", "sine=d=1")],
        "Nothing was added. “Max frames” is 3": [picture()] * 3,
    }
    for reason, files in refusals.items():
        playground.drop(*files)
        expect(playground.errors).to_contain_text([reason])
    playground.button("Use camera").click()
    expect(playground.errors).to_have_text(re.compile("^The camera cannot be used. Permission was refused"))
    expect(playground.button("Use camera")).to_be_visible()

    first, answer, _ = playground.messages_seen()
    assert (digests(first), answer["parts"]) == ([digest(noise())], ["A photograph."])
    playground.button("Dismiss").click()
    expect(playground.errors).to_have_count(0)


def test_pictures_add_up_and_go_one_by_one(scripted):
    a, b, c, d = (picture(f"{name}.png", noise(seed=seed)) for seed, name in enumerate("abcd"))
    scripted.drop(a)
    scripted.ask(script(say=["One."]))
    scripted.drop(b, file("notes.txt", b"no pixels"), c)
    expect(scripted.frames).to_have_text(["a.png", "b.png", "c.png"])
    expect(scripted.errors).to_contain_text("notes.txt")
    scripted.drop(d, by="paste")
    expect(scripted.errors).to_have_count(0)
    scripted.button("Remove c.png").click()
    expect(scripted.frames).to_have_text(["a.png", "b.png", "d.png"])
    first, _, second = scripted.messages_seen()
    assert [digests(first), digests(second)] == [[digest(noise())], [digest(noise(seed=n)) for n in (1, 3)]]

    scripted.button("Remove a.png").click()  # The model has seen this one, so it starts afresh.
    (only,) = scripted.messages_seen()
    assert digests(only) == digests(second)
    expect(scripted.turns).to_contain_class(["forgotten", "forgotten", ""])


def test_videos_share_the_frames_and_thin_each_other_only_if_they_must(scripted):
    scripted.set("Max frames", 6)
    scripted.drop(counting())
    scripted.ask(script(say=["Four."]))
    scripted.drop(counting("short.mp4", seconds=2))
    assert [len(pictures_in(message)) for message in scripted.messages_seen()] == [4, 0, 2]
    scripted.drop(picture())
    assert [len(pictures_in(message)) for message in scripted.messages_seen()] == [3, 0, 2, 0, 1]


def test_pasted_cells_keep_their_text_and_a_question_without_frames_says_so(scripted):
    scripted.ask(script(say=["A book."]))
    expect(scripted.turn).to_contain_text("Asked without frames")
    scripted.page.evaluate("""async () => {
        const canvas = new OffscreenCanvas(8, 8);
        canvas.getContext("2d");
        const forms = {"text/plain": "cells", "text/html": "<td>cells", "image/png": canvas.convertToBlob()};
        await navigator.clipboard.write([new ClipboardItem(forms)]);
    }""")
    scripted.question.press("Control+V")
    expect(scripted.frames).to_have_count(1)
    expect(scripted.question).to_have_value("cells")


def test_a_file_that_has_gone_keeps_its_frames(scripted, tmp_path):
    (tmp_path / "gone.avi").write_bytes(counting("old.avi")["buffer"])
    scripted.choose(tmp_path / "gone.avi")
    expect(scripted.frames).to_have_count(4)
    (tmp_path / "gone.avi").unlink()
    scripted.set("Frames per second", 2)
    expect(scripted.errors).to_contain_text("gone.avi keeps its earlier frames. It cannot be opened")
    assert timed_numbers(scripted.messages_seen()[0]) == EACH_SECOND


def test_a_question_waits_for_its_file_and_is_held_back_if_that_fails(scripted):
    held = []
    scripted.page.route("**/v1/preview*", lambda route: held.append(route))
    scripted.drop(file("notes.txt", b"no pixels"))
    scripted.begin("What is this?")
    expect(scripted.turn).to_contain_text("Waiting for the frames")
    wait_until(lambda: scripted.page.title() and held)[0].continue_()  # Any call lets Playwright take events.
    expect(scripted.turn).to_contain_text("Not answered. Some frames were left out.")
    expect(scripted.errors).to_contain_text("notes.txt was left out")
    assert scripted.chats == []


def test_each_frame_matches_its_time_on_a_busy_machine(scripted):
    scripted.model.select_option("watching:1")
    scripted.page.route("**/v1/preview*", lambda route: route.abort())  # The browser must do it alone.
    scripted.set("Frames per second", 5)
    scripted.set("Max frames", 120)
    clip = video("counting.mp4", numbered(20), "-vf", "scale=398:224")
    spinners = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(2)]
    try:
        scripted.drop(*[clip] * 6)
        expect(scripted.frames).to_have_count(120, timeout=60_000)
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()
    expected = [(pytest.approx(0.1 + number / 5, abs=0.002), number) for number in range(20)]
    assert timed_numbers(scripted.messages_seen()[0]) == expected * 6


def test_a_video_goes_as_a_video_whoever_decodes_it(scripted):
    hevc = "-c:v", "libx265", "-x265-params", "log-level=none"
    scripted.model.select_option("watching:1")
    scripted.drop(counting(), counting("old.avi"), counting("new.mp4", *hevc))
    scripted.drop(picture("phone.heic", numbered(6)[5]))
    (message,) = scripted.messages_seen()
    assert [part["duration"] for part in message["parts"][:3]] == pytest.approx([4] * 3)
    assert timed_numbers(message) == [*EACH_SECOND * 3, (None, 5)]

    scripted.model.select_option("seeing:1")  # It takes no raw frames.
    assert timed_numbers(scripted.messages_seen()[0]) == timed_numbers(message)


@pytest.mark.parametrize("with_server", [True, False])
def test_a_video_that_is_cut_short_says_so_and_is_not_padded(scripted, with_server):
    files = [cut_short(grainy("a.webm", "-c:v", "libvpx"), 0.6)]
    if with_server:
        files.append(cut_short(grainy("b.mp4", *FASTSTART), 0.6))
    else:
        scripted.page.route("**/v1/preview*", lambda route: route.abort())
    scripted.drop(*files)
    for each in files:
        expect(scripted.warnings).to_contain_text(re.compile(f"{each['name']}: [^:]*cut short"))
    seen = digests(scripted.messages_seen()[0])
    assert len(files) <= len(set(seen)) == len(seen) < 4 * len(files)
    scripted.button("Remove all").click()
    expect(scripted.warnings).to_be_hidden()


def test_sampling_of_a_recording_with_no_length_in_its_header(scripted):
    scripted.choose(counting("live.webm", "-live", "1", "-c:v", "libvpx"))
    expect(scripted.frames).to_have_count(4)
    scripted.set("Frames per second", 2)
    expect(scripted.frames).to_have_count(8)
    scripted.set("Max frames", 2)
    expect(scripted.frames).to_have_count(2)
    expect(scripted.cost).to_have_text("156 of 32,768 tokens")


def test_80_large_frames_are_thinned_to_the_limit_and_answered(scripted):
    scripted.set("Frames per second", 20)
    scripted.set("Max frames", 80)
    scripted.field("Longest side").select_option("1280")
    scripted.drop(counting("large.mp4", "-vf", "scale=1280:720", "-preset", "ultrafast", "-g", "1"))
    limit = "80 frames of 1280\N{MULTIPLICATION SIGN}720 are 210.9 MiB, and a request holds 128 MiB"
    expect(scripted.warnings).to_contain_text(limit, timeout=120_000)
    assert [frame["size"] for frame in pictures_in(scripted.messages_seen()[0])] == [[720, 1280]] * 48


def test_the_limits_of_a_strict_server(strict):
    expect(strict.field("Max frames")).to_have_value("8")
    strict.drop(*[picture(pixels=noise(300, 500))] * 3)
    expect(strict.errors).to_contain_text("The frames are 1.3 MiB, and a request holds 1 MiB")
    strict.begin(script(say=["It fits."]))
    expect(strict.turn).to_contain_text("Not answered")
    strict.field("Longest side").select_option("398")
    expect(strict.errors).to_have_count(0)
    strict.button("Ask again").click()
    expect(strict.answer).to_have_text("It fits.")


def test_pixels_arrive_exactly_in_the_form_that_the_model_takes(scripted):
    pictures = [noise(31, 50, 1), noise(31, 50, 2), noise(40, 17)]
    scripted.choose(*(picture(pixels=pixels) for pixels in pictures))
    for model, kind in ("scripted:all", "image_raw"), ("seeing:1", "image_url"):
        scripted.model.select_option(model)
        assert digests(scripted.messages_seen()[0]) == list(map(digest, pictures))
        assert scripted.copied("Copy as curl").count(f'"type": "{kind}"') == 3


def test_pictures_are_upright_on_white_and_scaled(scripted):
    sideways = Image.Exif()
    sideways[0x0112] = 6
    invisible = np.dstack([noise(), np.zeros((8, 8), np.uint8)])
    scripted.field("Slice for detail").check()
    scripted.choose(picture("phone.jpeg", noise(500, 1024), exif=sideways), picture(pixels=invisible))
    photograph, blank, _ = scripted.messages_seen()[0]["parts"]
    assert (photograph["size"], photograph["slices"]) == ([512, 250], 9)
    assert blank["sha"] == digest(np.full((8, 8, 3), 255, np.uint8))


def test_the_camera_has_a_live_meter_and_follows_the_settings(scripted):
    scripted.set("Frames per second", 3)
    scripted.set("Max frames", 4)
    scripted.button("Use camera").click()
    expect(scripted.cost).to_have_text("302 of 32,768 tokens")
    scripted.button("Stop camera").click()
    scripted.set("Max frames", 2)
    expect(scripted.frames).to_have_count(2)
    expect(scripted.cost).to_have_text("156 of 32,768 tokens")

    scripted.field("Longest side").select_option("398")
    scripted.button("Use camera").click()
    frames = pictures_in(scripted.messages_seen()[0])  # Asking turns it off.
    assert frames and all(frame["size"] == [299, 398] and frame["time"] is not None for frame in frames)
    assert scripted.page.locator("video").evaluate("video => video.srcObject.active") is False


def test_settings_that_leave_the_frames_alone_change_nothing_else(scripted):
    scripted.drop(counting(), picture())
    scripted.ask(script(say=["Yes."]))
    scripted.set("Max frames", 30)
    scripted.set("Frames per second", 1.1)
    scripted.field("Longest side").select_option("1280")
    scripted.set("Temperature", 7)
    expect(scripted.errors).to_have_text("Enter a number from 0 to 2. Still using 0.")
    scripted.set("Max frames", "")
    scripted.set("Max tokens", 99)
    seen = json.loads(scripted.ask("?"))
    assert (len(seen["messages"]), seen["max_tokens"], seen["sampling"]["temperature"]) == (3, 99, 0)

    scripted.set("Frames per second", 2)  # It works, though two other fields are wrong.
    expect(scripted.frames).to_have_count(9)
    scripted.set("Temperature", 1)
    scripted.set("Max frames", 30)
    expect(scripted.errors).to_have_count(0)


def test_a_setting_that_is_still_being_typed_counts_for_the_click_on_ask(scripted):
    scripted.drop(counting("old.avi"))
    expect(scripted.frames).to_have_count(4)
    scripted.question.fill("?")
    scripted.field("Max frames").fill("2")
    scripted.button("Ask").click(delay=50)
    assert timed_numbers(json.loads(scripted.finished_answer())["messages"][0]) == [(1, 5), (3, 15)]
