"""`flm watch --when` and `--config`."""

import base64
import io
import json
import threading
import time
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from urllib.parse import quote

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from flm_core.client import deliveries
from flm_core.client.addresses import without_secrets
from flm_core.client.moments import Rule, Trigger
from flm_core.client.zone import Zone
from tests.media.samples import saved, video
from tests.support import Server, free_port, wait_until
from tests.support.cameras import yard
from tests.support.receivers import mosquitto, webhook

from .command import flm, json_lines, solid, started

seeded = settings(derandomize=True, deadline=None, database=None)
WHEN = "Is anyone there?"


@pytest.fixture
def sensing(scripted_server):
    return ["-m", "sensing:1", "--url", scripted_server.url]


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """Ninety seconds, with visits from 10 to 14 and from 80 to the end."""
    path = tmp_path_factory.mktemp("clip") / "yard.mkv"
    path.write_bytes(
        video([yard(s / 2, 20 <= s < 28 or s >= 160) for s in range(180)], "matroska", "ffv1", rate=2)
    )
    return path


@contextmanager
def camera(state=lambda: "quiet"):
    """MJPEG that is "quiet", "visited" or "away", with a password in its address."""

    class Camera(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(503 if state() == "away" else 200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            while (now := state()) != "away":
                jpeg = saved(yard(time.monotonic(), now == "visited"), "JPEG")
                self.wfile.write(
                    b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n"
                    % (len(jpeg), jpeg)
                )
                time.sleep(0.2)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Camera) as server:
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://me:s3cret@127.0.0.1:{server.server_port}/live?key=s3cret"
        server.shutdown()


def turns(probabilities, rule=Rule()):  # noqa: B008
    trigger = Trigger(rule)
    found = ((second, trigger.update(second, p, None)) for second, p in enumerate(probabilities))
    return [(second, turn[0], turn[1].start) for second, turn in found if turn]


def test_one_odd_frame_makes_and_splits_no_moment_and_a_wavering_answer_holds():
    assert turns([0, 0.9, 0, 0.5, 0.9, 0.5, 0]) == []
    assert turns([0.9, 0.9, 0, 0.9, 0.45, 0.65, 0.45, 0.45, 0.45, 0, 0, 0]) == [
        (1, "start", 0),
        (11, "end", 0),
    ]
    assert turns([0.2, 0.2, 0.01, 0.01, 0.01], Rule(threshold=0.1))[-1][1] == "end"


@seeded
@given(st.lists(st.floats(0, 1)))
def test_starts_and_ends_alternate_and_never_flicker(probabilities):
    found = turns(probabilities)
    assert [kind for _, kind, _ in found] == (["start", "end"] * len(found))[: len(found)]
    assert all(later[0] - earlier[0] >= 2 for earlier, later in pairwise(found))


@seeded
@given(st.text("@/?#:&=;% ab", max_size=8), st.booleans())
def test_no_password_is_shown(more, encoded):
    secret = f"s3{quote(more) if encoded else more}cret"
    for form in "me:{}@cam/live", "cam/live?user=me&password={}", "cam/user=me_password={}_channel=1":
        shown = without_secrets("rtsp://" + form.format(secret))
        assert "s3" not in shown and "cret" not in shown
    assert [without_secrets(each) for each in ("me:s3cret@cam/1", "C:\\a@b.mp4")] == ["cam/1", "C:\\a@b.mp4"]
    assert without_secrets("rtsp://me:a@b@cam:554/live/1") == "rtsp://cam:554/live/1"


@seeded
@given(st.lists(st.floats(0, 1), min_size=4, max_size=4), st.integers(1, 50))
def test_a_zone_is_refused_or_holds_a_pixel(edges, side):
    if edges[0] < edges[2] and edges[1] < edges[3]:
        assert Zone.parse(", ".join(map(str, edges))).crop(np.zeros((side, side, 3), np.uint8)).size
    else:
        with pytest.raises(ValueError, match="LEFT,TOP"):
            Zone.parse(",".join(map(str, edges)))


def test_a_recording_gives_events_and_skips_what_is_still(clip, sensing):
    with webhook() as (url, received):
        done = flm(
            "watch", clip, "--when", WHEN, "--json", "--frame", "--describe", "--webhook", url, *sensing
        )
    events = json_lines(done.stdout)
    assert [(e["event"], e["start"], e.get("end"), e["position"]) for e in events] == [
        ("start", 10, None, 10.5), ("end", 10, 14, 16), ("start", 80, None, 80.5), ("end", 80, 89.5, 89.5),
    ]  # fmt: skip
    first = events[0]
    assert (first["source"], first["question"]) == (str(clip), WHEN) and first["probability"] > 0.9
    assert abs(datetime.fromisoformat(first["time"]) - datetime.now(UTC)).total_seconds() < 60
    assert Image.open(io.BytesIO(base64.b64decode(first["frame"]))).size == (160, 96)
    assert "one sentence" in first["description"] and [event for _, event in received] == events
    # The first frame, 4 and 10 of the visitors, the frame after the first visit, and one a minute later.
    assert "Asked about 17 of 180 frames; skipped 163 (91%)" in done.stderr


def test_a_zone_sees_only_its_part(clip, sensing):
    done = flm("watch", clip, "--when", WHEN, "--zone", "0,0.85,1,1", *sensing)
    assert done.stdout == "" and "Asked about 2 of 180" in done.stderr


def test_raw_frames_name_their_key_frame(toy_server):
    frames = np.stack([yard(second, True) for second in range(3)])
    before = toy_server.get("/metrics").text
    flm(
        "watch",
        "-",
        "--size",
        "160x96",
        "--no-live",
        "--when",
        WHEN,
        "--url",
        toy_server.url,
        stdin=frames.tobytes(),
    )

    def reused(text):
        return sum(float(line.split()[-1]) for line in text.splitlines() if 'kind="reused"' in line)

    assert reused(toy_server.get("/metrics").text) - reused(before) > 1


def test_a_question_is_not_asked_again_while_all_is_still_and_takes_a_schema(toy_server):
    schema = '{"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]}'
    flags = [
        "--size",
        "398x224",
        "--no-live",
        "--window",
        2,
        "--json",
        "--schema",
        schema,
        "--url",
        toy_server.url,
    ]
    done = flm(
        "watch", "-", "Colours?", *flags, stdin=solid("red", "red", "red", "blue", "blue", "blue").tobytes()
    )
    lines = json_lines(done.stdout)
    assert [line["still"] for line in lines] == [False, True, False, False, True]
    assert all(list(line["answer"]) == ["on"] for line in lines) and "skipped 2" in done.stderr


def test_a_courier_retries_in_order_waits_for_nobody_and_reports_each_loss(monkeypatch, capsys):
    statuses = iter([503, 200, 404, 200])
    monkeypatch.setattr(deliveries, "MOST_WAITING", 3)
    events = [{"event": "start", "source": f"cam{n}", "time": ""} for n in range(4)]
    with (
        webhook(lambda: next(statuses)) as (url, received),
        deliveries.Courier("it", deliveries.webhook(url)) as courier,
    ):
        for event in events:
            courier.post(event)
    assert [event["source"] for _, event in received] == ["cam0", "cam3"]
    log = capsys.readouterr().err
    assert (
        "cam1 at  for it: 3 are waiting" in log and "cam2 at  for it: HTTP 404" in log and "s3cret" not in log
    )

    monkeypatch.setattr(deliveries, "RETRY_SECONDS", 0.1)
    with deliveries.Courier("it", deliveries.webhook(f"http://127.0.0.1:{free_port()}")) as courier:
        courier.post(events[0])
    assert "for it: ConnectError" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('when = "?"', "cameras: expected at least one"),
        ('[cameras.door]\nwhen = "?"', "cameras.door.source: expected"),
        ('[cameras.door]\nsource = "a"', "cameras.door.when: expected"),
        ("[cameras.door]\ntreshold = 1", "cameras.door.treshold: no such key here; did you mean threshold?"),
        ("[cameras.door]\nthreshold = 70", "cameras.door.threshold: expected a number from 0 to 1"),
        ("[cameras.door]\nzone = [0, 0, 640, 480]", "cameras.door.zone: expected LEFT"),
        ('[cameras.door]\nwebhook = "a"', "cameras.door.webhook: no such key here; it belongs above"),
        ('mqtt = "mqtt://me:s3cret/@a"\n[cameras.a]', "mqtt: expected mqtt[s]://"),
        ('webhook = "http://nas..lan/"\n[cameras.a]', "webhook: expected http[s]://"),
        ('[cameras]\ndoor = "rtsp://me:s3cret@a"', "cameras.door: expected a table"),
        ("[cameras.door]\nsource = rtsp://me:s3cret@a", "line 2"),
    ],
)
def test_a_mistake_in_the_file_is_named_by_its_key(tmp_path, text, message):
    (tmp_path / "cameras.toml").write_text(text, encoding="utf-8-sig")
    error = flm("watch", "--config", tmp_path / "cameras.toml", code=2).stderr
    assert message in error and "s3cret" not in error


def test_flags_that_would_do_nothing_and_a_model_that_cannot_decide_are_refused(clip, scripted_server):
    assert "--webhook does not go" in flm("watch", clip, "Who?", "--webhook", "a", code=2).stderr
    assert "--window does not go" in flm("watch", clip, "--when", WHEN, "--window", 2, code=2).stderr
    unable = flm("watch", clip, "--when", WHEN, "-m", "seeing:1", "--url", scripted_server.url, code=1)
    assert "does not take decisions" in unable.stderr


def test_a_short_visit_is_caught_among_busy_cameras_and_a_slow_model(tmp_path):
    for name, visits in ("busy", range(22)), ("door", range(14, 18)):
        frames = [yard(second, second in visits) for second in range(22)]
        (tmp_path / f"{name}.mkv").write_bytes(video(frames, "matroska", "ffv1", rate=2))
    names = {"a": "busy", "b": "busy", "c": "busy", "door": "door"}
    (tmp_path / "cameras.toml").write_text(
        "".join(f"[cameras.{n}]\nsource = '{tmp_path / kind}.mkv'\n" for n, kind in names.items())
    )
    with Server("sensing:1", plugins=["scripted"], env={"SCRIPTED_PAUSE": 0.5}) as server:
        done = flm(
            "watch",
            "--config",
            tmp_path / "cameras.toml",
            "--when",
            WHEN,
            "--live",
            "--json",
            "--url",
            server.url,
        )
    events = [(event["source"], event["event"]) for event in json_lines(done.stdout)]
    assert sorted(events) == [(name, kind) for name in names for kind in ("end", "start")]


def test_a_still_camera_that_stirs_needs_one_answer_and_a_flash_is_no_event(tmp_path):
    frames = [yard(second, second == 6 or second >= 14) for second in range(18)]
    (tmp_path / "door.mkv").write_bytes(video(frames, "matroska", "ffv1", rate=2))
    with (
        Server("sensing:1", plugins=["scripted"], env={"SCRIPTED_PAUSE": 0.6}) as server,
        started(
            "watch", tmp_path / "door.mkv", "--when", WHEN, "--live", "--json", "--url", server.url
        ) as process,
    ):
        event, answers = json.loads(process.stdout.readline()), server.log.count("POST")
    assert (
        event["start"] == 7 and answers <= 4
    )  # The first frame, the flash, the frame after it, and the visitor.


@pytest.mark.full
def test_cameras_the_server_and_the_broker_come_and_go(tmp_path):
    state, port, broker_port = ["quiet"], free_port(), free_port()

    def server():
        return Server("sensing:1", plugins=["scripted"], port=port, env={"SCRIPTED_PAUSE": 0.2})

    def arrived(kind, source="door", count=1):
        return wait_until(
            lambda: [t for t, e in hooked if (e["event"], e["source"]) == (kind, source)][count - 1 :]
        )[0]

    def retained(messages):
        return {topic: payload for _, topic, payload in messages}

    with (
        camera(lambda: state[0]) as door,
        camera(lambda: "visited") as busy,
        webhook() as (url, hooked),
        ExitStack() as running,
    ):
        (tmp_path / "cameras.toml").write_text(
            f'url = "127.0.0.1:{port}"\nwebhook = "{url}"\n'
            f'mqtt = "127.0.0.1:{broker_port}"\nwhen = "{WHEN}"\n'
            f'[cameras.door]\nsource = "{door}"\nframe = true\n'
            + "".join(f'[cameras."street {n}"]\nsource = "{busy}"\nfps = 5\n' for n in range(2))
            + f'[cameras.shed]\nsource = "rtsp://me:s3cret@127.0.0.1:{free_port()}/"\n'
        )
        running.enter_context(server())
        with started("watch", "--config", tmp_path / "cameras.toml") as process:
            with mosquitto(broker_port) as messages:
                arrived("start", "street 1")
                state[0], came = "visited", time.time()
                assert arrived("start") - came < 3
                config = json.loads(
                    wait_until(lambda: [p for _, t, p in messages if "binary_sensor/flm-door" in t])[0]
                )
                wait_until(lambda: retained(messages).get(config["state_topic"]) == b"ON")
                assert [retained(messages)[each["topic"]] for each in config["availability"]] == [
                    b"online"
                ] * 2
                assert any(
                    topic.endswith("/frame") and payload[:2] == b"\xff\xd8" for _, topic, payload in messages
                )

            running.close()
            state[0] = "away"
            assert arrived("end") <= arrived("offline")
            state[0] = "visited"
            with server(), mosquitto(broker_port) as messages:
                assert arrived("online") <= arrived("start", count=2)
                arrived("offline", "shed")
                wait_until(lambda: retained(messages).get(config["state_topic"]) == b"ON")
                wait_until(lambda: retained(messages).get("flm/shed/status") == b"offline")
                process.terminate()
                out, log = process.communicate(timeout=15)
                wait_until(lambda: retained(messages)[config["availability"][0]["topic"]] == b"offline")
    assert process.returncode == 0 and b"Asked about" in log and b"Traceback" not in log
    assert "s3cret" not in f"{out}{log}{hooked}{messages}"
