"""`flm scan` and `flm watch` on real weights: `python -m benchmarks.cameras hour|live|snapshots`.

The camera is a photograph of a street, under sensor noise and changing light. Its visitor is cut from
another. `live` and `snapshots` need what `python run.py test-full` does.
"""

import csv
import json
import math
import signal
import statistics
import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import av
import click
import numpy as np
import psutil
from PIL import Image

from flm_core.client.api import Client
from flm_core.client.content import png_part, predicates
from flm_plugins.base import Options
from tools.harness.proxy import Proxy
from tools.harness.receivers import mosquitto, webhook
from tools.harness.server import FLM, ROOT, Server, free_port

from .machine import machine
from .material import Frames, clip, sample
from .workspace import SMOLVLM2, TINY, WORK, Workspace, model_options, serve, tiny_option

T = TypeVar("T")
WHEN = "Is there a person?"
WIDTH, HEIGHT, RATE = 640, 360, 5
VISITS = (312.4, 3), (905.0, 12), (1499.7, 4), (2140.2, 30), (2761.9, 3), (3391.5, 7)
"""When each starts, and how long it lasts."""
TINY_VISITS = ((3.0, 3),)


class Street:
    def __init__(self) -> None:
        self._scene = np.asarray(Image.open(sample("leuvenA.jpg")).resize((WIDTH, HEIGHT)))
        self._visitor = np.asarray(
            Image.open(sample("messi5.jpg")).crop((70, 55, 400, 335)).resize((200, 170))
        )
        self._random = np.random.default_rng(0)
        self._noise = self._random.normal(0, 3, (2 * HEIGHT, WIDTH, 3)).astype(np.float32)

    def at(self, seconds: float, visited_for: float | None = None) -> Frames:
        pixels = self._scene.astype(np.float32)
        if visited_for is not None:
            left = 120 + round(25 * visited_for) % 200
            pixels[180:350, left : left + 200] = self._visitor
        pixels *= 1 - 0.4 * seconds / 3600 + 0.06 * math.sin(seconds / 50)  # Dusk, and clouds.
        top = self._random.integers(HEIGHT)
        return (pixels + self._noise[top : top + HEIGHT]).clip(0, 255).astype(np.uint8)


@dataclass(frozen=True)
class Stage:
    model: str
    options: Options
    workspace: Workspace

    def serve(self, *flags: object, port: int | None = None) -> Server:
        return serve(self.model, self.options, *flags, port=port)


@click.group(help=__doc__)
@click.option("--model", help=f"Default: {SMOLVLM2}.")
@tiny_option
@click.pass_context
def main(context: click.Context, model: str | None, tiny: bool) -> None:
    options = model_options(SMOLVLM2, None, tiny=tiny and model is None)
    context.obj = Stage(model or SMOLVLM2, options, Workspace(WORK / TINY if tiny else WORK, tiny=tiny))
    click.echo(f"On {machine()}.")


def recorded_street(folder: Path, seconds: int, visits: Sequence[tuple[float, float]]) -> Path:
    path, street = folder / "street.mp4", Street()
    if not path.exists():
        with av.open(partial := folder / "partial.mp4", "w") as file:
            stream = file.add_stream(
                "h264", RATE, {"preset": "veryfast", "g": "20"}, width=WIDTH, height=HEIGHT
            )
            for number in range(seconds * RATE):
                now = number / RATE
                visit = next((now - start for start, length in visits if 0 <= now - start < length), None)
                file.mux(stream.encode(av.VideoFrame.from_ndarray(street.at(now, visit), format="rgb24")))
            file.mux(stream.encode())
        partial.rename(path)
    return path


@main.command()
@click.pass_obj
def hour(stage: Stage) -> None:
    """Scan an hour of the street, and a busy clip, beside ffmpeg's decoding and the model's own time."""
    folder, sized = stage.workspace.folder("cameras"), stage.workspace.sized
    span, visits = sized((3600, VISITS), (10, TINY_VISITS))
    recordings = [(recorded_street(folder, span, visits), span), (sample("vtest.avi"), 79.5)]
    with stage.serve() as server, Client(server.url) as client:
        parts = map(png_part, clip(6, step=sized(50, 1), width=WIDTH, height=HEIGHT))
        each = statistics.median(_timed(client.decide, part, predicates([WHEN]))[0] for part in parts)
        for path, length in sized(recordings, recordings[:1]):
            decoding, _ = _timed(subprocess.run, ["ffmpeg", "-v", "error", "-i", path, "-f", "null", "-"])
            flags = "--when", WHEN, "--json", "--html", folder / f"{path.stem}.html", "--url", server.url
            seconds, done = _timed(_flm, "scan", path, *flags)
            told = done.stderr.splitlines()[-1]
            asked = int(told.split()[2])
            found = [
                (row["start"], row["end"], row["probability"])
                for row in map(json.loads, done.stdout.splitlines())
            ]
            share = seconds / (decoding + asked * each)
            click.echo(f"{path.name}: {found}")
            click.echo(f"  {told} {seconds:.1f} s, {length / seconds:.1f} times real time.")
            click.echo(
                f"  {share:.2f} times ffmpeg's {decoding:.1f} s and the model's {asked} x {each:.2f} s."
            )
    click.echo(f"The visits were {[(start, start + length) for start, length in visits]}")


def _flm(*arguments: str | Path) -> subprocess.CompletedProcess[str]:
    done = subprocess.run([*FLM, *arguments], capture_output=True, text=True)
    if done.returncode:
        raise click.ClickException(f"flm {arguments[0]} failed: {done.stderr}")
    return done


def _timed(function: Callable[..., T], *arguments: object) -> tuple[float, T]:
    began = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - began, result


@contextmanager
def _rtsp_camera(port: int, picture: Path) -> Iterator[None]:
    command = ["/usr/bin/python3", ROOT / "tools/harness/rtsp_camera.py", str(port), "tcp", picture]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as camera:
        try:
            yield
        finally:
            camera.kill()


@main.command()
@click.option("--rounds", default=4, show_default=True, help="Each has three visits, and then an outage.")
@click.pass_obj
def live(stage: Stage, rounds: int) -> None:
    """Watch eight RTSP cameras, of which one is visited, while they and the server come and go."""
    sized = stage.workspace.sized
    street, came, stop = Street(), [math.inf], threading.Event()
    ports = {name: free_port() for name in ("door", "quiet", "server", "broker")}

    def film() -> None:
        began = time.time()
        while not stop.wait(0.1):
            now = time.time()
            for name, visit in (
                ("door", now - came[0] if 0 <= now - came[0] < sized(5, math.inf) else None),
                ("quiet", None),
            ):
                street.at(now - began, visit).tofile(folder / "next")
                (folder / "next").replace(folder / name)

    def delays() -> list[float]:
        hook = [at for at, event in hooked if event["event"] == "start"]
        broker = [at for at, _, payload in published if payload == b"ON"]
        return [round(at - came[0], 2) for at in hook + broker if at > came[0]]

    def pause(seconds: float, enough: Callable[[], bool]) -> None:
        """A tiny form goes on as soon as it has seen what it waits for."""
        end = time.monotonic() + seconds
        while time.monotonic() < end and not (stage.workspace.tiny and enough()):
            time.sleep(0.1)

    def bring(stack: ExitStack, what: str) -> None:
        if what == "server":
            stack.enter_context(stage.serve(port=ports["server"]))
        else:
            for name in "door", "quiet":
                stack.enter_context(_rtsp_camera(ports[name], folder / name))

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        threading.Thread(target=film, daemon=True).start()
        stack.callback(lambda: (stop.set(), time.sleep(0.3)))
        (url, hooked), published = (
            stack.enter_context(webhook()),
            stack.enter_context(mosquitto(ports["broker"])),
        )
        parts = {what: stack.enter_context(ExitStack()) for what in ("server", "cameras")}
        for what, own in parts.items():
            bring(own, what)
        names = {"door": "door"} | {f"quiet-{number}": "quiet" for number in range(sized(7, 1))}
        (folder / "cameras.toml").write_text(
            f'url = "127.0.0.1:{ports["server"]}"\nwebhook = "{url}"\n'
            f'mqtt = "127.0.0.1:{ports["broker"]}"\nwhen = "{WHEN}"\n'
            + "".join(
                f'[cameras.{n}]\nsource = "rtsp://127.0.0.1:{ports[kind]}/live"\n'
                for n, kind in names.items()
            )
        )
        command = [*FLM, "watch", "--config", folder / "cameras.toml"]
        watcher = stack.enter_context(psutil.Popen(command, stdout=subprocess.DEVNULL))
        stack.callback(watcher.terminate)
        for number in range(sized(rounds, 1)):
            pause(15, lambda: sum(payload == b"online" for *_, payload in published) > len(names))
            for _ in range(sized(3, 1)):
                came[0] = time.time()
                pause(13.3, lambda: len(delays()) > 1)
                click.echo(f"To the webhook and the broker: {delays()} s")
            click.echo(
                f"The watcher has {watcher.memory_info().rss >> 20} MiB and {watcher.num_threads()} threads"
            )
            what = list(parts)[number % 2]
            parts[what].close()
            time.sleep(sized(8, 0))
            bring(parts[what], what)
        click.echo(json.dumps(Counter(event["event"] for _, event in hooked)))


@main.command()
@click.pass_obj
def snapshots(stage: Stage) -> None:
    """Turn 1,000 different snapshots into one table, across Ctrl-C and two replicas behind HAProxy."""
    count = stage.workspace.sized(1000, 14)
    with ExitStack() as stack:
        folder, street = Path(stack.enter_context(tempfile.TemporaryDirectory())), Street()
        (folder / "in").mkdir()
        odd = "plain", "with space", "猫", 'a,"b"', "=1+1", "-dash", "two\nlines"
        for number in range(count):
            path = folder / "in" / f"{odd[number % 7]} {number}.jpg"
            Image.fromarray(street.at(3 * number, None if number % 4 else number)).save(path)
            if number % 250 == min(99, count - 1):
                path.write_bytes(path.read_bytes()[:2000])
        replicas = [stack.enter_context(stage.serve("--threads", 1)) for _ in range(2)]
        proxy = stack.enter_context(Proxy(replicas, folder))
        command = [
            *FLM,
            "scan",
            folder / "in",
            "Who is there?",
            "--choice",
            "a person,nobody",
        ]
        command += ["--csv", folder / "out.csv", "--jobs", "4", "--url", proxy.url]
        began = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE) as first:
            assert first.stdout
            for _ in range(3 * count // 10):
                first.stdout.readline()
            first.send_signal(signal.SIGINT)
        subprocess.run(command, stdout=subprocess.DEVNULL)
        with (folder / "out.csv").open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.DictReader(file))
        right = sum(
            (row["answer"] == "nobody") == bool(int(row["source"].split()[-1][:-4]) % 4) for row in rows
        )
        asked = [replica.log.count("POST /v1/decisions") for replica in replicas]
        click.echo(
            f"{len(rows)} rows, {right} right, from {asked} requests, in {time.perf_counter() - began:.0f} s"
        )


if __name__ == "__main__":
    main()
