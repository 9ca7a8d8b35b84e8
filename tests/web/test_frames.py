"""From files and the camera to what the model is given."""

import subprocess

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from flm_plugins.base import Picture

from .playground import picture_file

pytestmark = pytest.mark.full


def noise(height, width, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def digests(message):
    return [part["sha"] for part in message["parts"] if isinstance(part, dict)]


def write_video(path, *options):
    """Four seconds: red, green, blue, yellow."""
    colours = np.array([(220, 30, 30), (30, 180, 30), (30, 30, 220), (230, 220, 30)], np.uint8)
    pixels = np.broadcast_to(colours[:, None, None, None], (4, 5, 224, 398, 3))
    source = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", "398x224", "-r", "5", "-i", "-"]
    command = ["ffmpeg", "-v", "error", *source, "-pix_fmt", "yuv420p", *options, path]
    subprocess.run(command, input=pixels.tobytes(), check=True)
    return path


def test_the_toy_sees_a_video_and_a_follow_up_uses_the_cache(visit, toy_server, tmp_path):
    playground = visit(toy_server)
    playground.choose(write_video(tmp_path / "colours.mp4"))
    expect(playground.frames).to_have_text(["0.5 s", "1.5 s", "2.5 s", "3.5 s"])
    playground.question.fill("Describe the video.")
    playground.page.wait_for_event("response", lambda response: "video." in response.request.post_data)
    expect(playground.cost).to_contain_text("tokens")
    counted = playground.cost.text_content().split()[0]

    assert playground.ask("Describe the video.") == "red green blue yellow"
    expect(playground.turn).to_contain_text(f"{counted} prompt tokens")
    assert playground.ask("What colours do you see?") == "red green blue yellow"
    assert int(playground.turn.get_by_text("from the cache").text_content().split()[0]) > 4 * 66
    assert len({chat.headers["x-session-id"] for chat in playground.chats}) == 1


def test_sampling_of_a_recording_with_no_length_in_its_header(scripted, tmp_path):
    scripted.choose(write_video(tmp_path / "live.webm", "-live", "1", "-c:v", "libvpx"))
    expect(scripted.frames).to_have_count(4)
    scripted.set("Frames per second", 2)
    expect(scripted.frames).to_have_count(8)
    scripted.set("Max frames", 2)
    expect(scripted.frames).to_have_text(["1 s", "2.8 s"])  # It ends where its last frame begins, at 3.8 s.
    expect(scripted.cost).to_have_text("156 of 32,768 tokens")


@pytest.mark.parametrize(
    ("model", "types"), [("scripted:all", ["image_raw"] * 2), ("seeing:1", ["image_url"] * 3)]
)
def test_pixels_arrive_exactly_in_the_form_that_the_model_takes(scripted, model, types):
    pictures = [noise(31, 50, 1), noise(31, 50, 2), noise(40, 17)]
    scripted.page.get_by_label("Model").select_option(model)
    scripted.choose(*map(picture_file, pictures))
    assert digests(scripted.messages_seen()[0]) == [Picture(pixels).digest.hex() for pixels in pictures]
    assert [part["type"] for part in scripted.parts_sent()] == [*types, "text"]


def test_pictures_are_upright_on_white_and_scaled(scripted):
    sideways = Image.Exif()
    sideways[0x0112] = 6
    invisible = np.dstack([noise(8, 8), np.zeros((8, 8), np.uint8)])
    scripted.page.get_by_label("Slice for detail").check()
    scripted.choose(picture_file(noise(500, 1024), "phone.jpeg", exif=sideways), picture_file(invisible))
    photograph, blank, _ = scripted.messages_seen()[0]["parts"]
    assert (photograph["size"], photograph["slices"]) == ([512, 250], 9)
    assert blank["sha"] == Picture(np.full((8, 8, 3), 255, np.uint8)).digest.hex()


def test_a_dropped_picture_starts_afresh_and_the_old_answer_stays(scripted):
    scripted.ask("first")
    transfer = scripted.page.evaluate_handle(
        """(bytes) => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([new Uint8Array(bytes)], "dropped.png", {type: "image/png"}));
            return transfer;
        }""",
        list(picture_file(noise(8, 8))["buffer"]),
    )
    scripted.page.dispatch_event("#drop", "drop", {"dataTransfer": transfer})
    expect(scripted.frames).to_have_text(["dropped.png"])
    assert len(scripted.messages_seen()) == 1
    expect(scripted.page.get_by_role("article")).to_have_count(2)


@pytest.mark.parametrize("kind", ["video/mp4", "text/plain"])
def test_a_file_that_cannot_be_decoded_is_named(scripted, kind):
    scripted.choose({"name": "<i>notes", "mimeType": kind, "buffer": b"no pixels"})
    expect(scripted.page.get_by_role("alert")).to_contain_text("cannot decode <i>notes")
    scripted.choose(picture_file(noise(8, 8)))
    expect(scripted.frames).to_have_count(1)
    expect(scripted.page.get_by_role("alert")).to_have_count(0)


def test_the_camera_keeps_its_latest_frames_and_goes_off_with_the_question(scripted):
    scripted.set("Frames per second", 10)
    scripted.set("Max frames", 3)
    scripted.button("Use camera").click()
    expect(scripted.frames).to_have_count(3)
    expect(scripted.frames.first).not_to_have_text("0 s")
    assert len(digests(scripted.messages_seen()[0])) == 3
    assert scripted.parts_sent()[0]["image_raw"]["shape"] == [3, 384, 512, 3]
    assert scripted.page.locator("video").evaluate("video => video.srcObject.active") is False


def test_a_refused_camera_is_explained(visit, scripted_server):
    playground = visit(scripted_server, permissions=())
    playground.button("Use camera").click()
    expect(playground.page.get_by_role("alert")).to_contain_text("The camera cannot be used")
    expect(playground.button("Use camera")).to_be_visible()
