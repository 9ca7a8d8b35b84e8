"""`flm scan`"""

import csv
import json
import os
import re
import signal
from html.parser import HTMLParser

import numpy as np
import pytest

from flm_core.client import reports
from flm_core.client.findings import Findings, Row
from tests.media.samples import saved, video
from tests.support import Server, wait_until
from tests.support.cameras import yard

from .command import flm, json_lines, solid, started

WHEN = "Is <anyone> there?"


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def colours(tmp_path):
    (tmp_path / "colours.mkv").write_bytes(
        video(solid(*["red"] * 4, *["blue"] * 3), "matroska", "ffv1", rate=1)
    )
    return tmp_path / "colours.mkv"


def test_moments_are_found_and_written_in_every_form(scripted_server, tmp_path):
    clip = tmp_path / "yard.mkv"
    clip.write_bytes(
        video([yard(s, 10 <= s < 14 or s == 20 or s >= 37) for s in range(40)], "matroska", "ffv1", rate=1)
    )
    outputs = [word for kind in ("csv", "vtt", "html") for word in (f"--{kind}", tmp_path / f"out.{kind}")]
    done = flm(
        "scan", clip, "--when", WHEN, "--json", *outputs, "-m", "sensing:1", "--url", scripted_server.url
    )
    shared = {"source": str(clip), "question": WHEN, "probability": 0.9526}
    assert json_lines(done.stdout) == [shared | {"start": 10, "end": 14}, shared | {"start": 37, "end": 40}]
    assert "Asked about 11 of 40 frames" in done.stderr and "Scanning: 100%" in done.stderr
    assert [(float(row["start"]), row["question"]) for row in read_csv(tmp_path / "out.csv")] == [
        (10, WHEN),
        (37, WHEN),
    ]
    assert (
        (tmp_path / "out.vtt")
        .read_text()
        .startswith("WEBVTT\n\n00:00:10.000 --> 00:00:14.000\nIs &lt;anyone&gt; there? (0.95)\n")
    )
    page = (tmp_path / "out.html").read_text()
    assert page.count("data:image/jpeg") == page.count('<rect class="moment"') == 2
    assert not re.search("https?:|<anyone", page)


def test_finding_nothing_says_how_near_it_came(scripted_server, colours):
    done = flm("scan", colours, "--when", WHEN, "-m", "sensing:1", "--url", scripted_server.url)
    assert done.stdout == "" and "its highest probability was 0.05" in done.stderr


def test_each_stretch_gets_a_row_and_a_still_one_the_last_answer(toy_server, colours):
    def rows(*flags):
        return json_lines(
            flm("scan", colours, *flags, "--every", 2, "--json", "--url", toy_server.url).stdout
        )

    assert [(row["start"], row["end"], row["answer"]) for row in rows("What colours?")] == [
        (0, 2, "red red"), (2, 4, "red red"), (4, 6, "blue blue"), (6, 7, "blue blue"),
    ]  # fmt: skip
    assert [row["answer"] for row in rows("--choice", "green, red,blue")] == ["red", "red", "blue", "blue"]
    *chapters, summary = rows("--summary")
    assert [(row["start"], row["end"]) for row in chapters] == [(0, 4), (4, 7)]
    assert (summary["question"], summary["end"], summary["answer"]) == ("Summary", 7, "I see no frames.")


@pytest.mark.posix
def test_a_folder_with_odd_names_and_broken_files_becomes_one_table(toy_server, tmp_path):
    folder, red = tmp_path / "snaps", saved(solid("red")[0], "JPEG")
    (folder / "deeper").mkdir(parents=True)
    names = ['=cmd(), "x".jpg', "caf\udce9.jpg", "line\nbreak", "deeper/猫.JPG"]
    for name, data in {
        **dict.fromkeys(names, red),
        "cut.jpg": red[:700],
        "empty.png": b"",
        "notes.txt": b"",
        ".hidden": b"",
    }.items():
        (folder / name).write_bytes(data)
    (folder / "a thin one.png").write_bytes(saved(np.zeros((1, 4000, 3), np.uint8), "PNG"))
    os.mkfifo(folder / "pipe.jpg")
    (tmp_path / "schema.json").write_text(
        '{"properties": {"on": {"type": "boolean"}}, "required": ["on"], "type": "object"}', "utf-16"
    )
    flags = "--schema", tmp_path / "schema.json", "--csv", tmp_path / "out.csv", "--url", toy_server.url
    log = flm("scan", folder, tmp_path / "missing.jpg", *flags, code=1).stderr
    rows = read_csv(tmp_path / "out.csv")
    assert [row["source"] for row in rows] == [
        f"{folder}/{name}".replace("\udce9", "\ufffd") for name in names
    ]
    assert (
        all(row["answer.on"] in ("true", "false") for row in rows)
        and "5 of 9 files could not" in log
        and "thin one.png: is refused" in log
    )
    assert all(
        f"{name}: cannot be read" in log for name in ("cut.jpg", "empty.png", "pipe.jpg", "missing.jpg")
    )


def test_the_models_words_stay_text():
    said = '=HYPERLINK("x")\n\n--> <script>alert(1)</script>'
    findings = [
        Findings(
            "-a<b>.mp4", 2, [Row("-a<b>.mp4", 0, 1, "?", answer=said), Row("b", 1, 2, "?", answer={"=n": -1})]
        )
    ]
    head, first, second = csv.reader(reports.as_csv(findings).splitlines(keepends=True))
    assert (first[0], first[4], head[5], second[5]) == ("'-a<b>.mp4", f"'{said}", "answer.=n", "-1")
    assert reports.as_webvtt(findings).count("-->") == 2
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.append(tag)
    parser.feed(reports.as_page(findings, threshold=0.5, note=""))
    assert "script" not in tags and tags.count("b") == 2


@pytest.mark.posix
def test_after_ctrl_c_it_resumes_and_asks_nothing_twice(tmp_path):
    for number in range(30):
        (tmp_path / f"{number:02}.png").write_bytes(saved(np.full((8, 8, 3), 220 + number, np.uint8), "PNG"))
    with Server("sensing:1", plugins=["scripted"], env={"SCRIPTED_PAUSE": 0.05}) as server:
        command = "scan", tmp_path, "--when", WHEN, "--jobs", 3, "--json", "--url", server.url
        with started(*command) as process:
            assert json.loads(process.stdout.readline())["source"].endswith("11.png")
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 1 and b"same command resumes" in process.stderr.read()
        assert 11 < server.log.count("POST") < 30
        done = flm(*command)
        assert len(json_lines(done.stdout)) == 19 and "from an earlier run" in done.stderr
        wait_until(lambda: server.log.count("POST /v1/decisions 200") >= 30)
        assert server.log.count("POST") == 30 and "earlier run" not in flm(*command).stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((), "Say what to ask"),
        (("--when", "?", "--summary"), "--summary does not go with --when"),
        (("Who?", "--threshold", 0.5), "--threshold does not go"),
        (("snapshts", "--choice", "a,b"), "There is no path 'snapshts'"),
        (("rtsp://me:s3cret@cam/", "--when", "?"), "use flm watch"),
        (("Who?", "--csv", "out", "--html", "out"), "a file of their own"),
        (("--choice", "one"), "at least two"),
        (("--schema", "{no}"), "not JSON"),
        (("Who?", "--every", 0), "above 0"),
        (("other.mp4", "Who?", "--vtt", "out.vtt"), "--vtt is for one video"),
        (("Who?", "--csv", "/no/folder/out.csv"), "not a folder"),
    ],
)
def test_mistakes_are_named_before_any_work(colours, flags, message):
    assert message in flm("scan", colours, *flags, code=2).stderr


def test_an_output_never_overwrites_a_recording(colours):
    assert "would overwrite" in flm("scan", "--csv", colours, colours.parent, "Who?", code=2).stderr
