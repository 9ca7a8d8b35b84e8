import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from flm_core.media import limits, open_image
from flm_plugins.base import RequestError

from .samples import budget, saved, scene

PICTURE = saved(scene())


class Camera(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append(self.path)
        route, _, target = self.path.partition("?")
        with suppress(OSError):
            if route == "/drip":
                self.wfile.write(b"HTTP/1.0 200 OK\r\nX-Slow: ")
                while self.wfile.write(b"."):
                    time.sleep(0.05)
            self.send_response({"/to": 302, "/loop": 302, "/missing": 404}.get(route, 200))
            self.send_header("Location", target or route)
            self.end_headers()
            while self.wfile.write(PICTURE) and route == "/endless":
                pass

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    with ThreadingHTTPServer(("127.0.0.1", 0), Camera) as server:
        server.seen, server.address = [], f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def camera():
    with serving() as server:
        yield server


@pytest.fixture(scope="module")
def unlisted():
    with serving() as server:
        yield server


def get(camera, path, spend=None):
    return open_image(f"http://{camera.address}{path}", spend or budget(hosts=[camera.address]))()[0]


def test_a_listed_host_is_fetched_through_its_own_redirects_and_no_proxy(camera, unlisted, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", f"http://{unlisted.address}")
    monkeypatch.setenv("no_proxy", "")
    assert get(camera, "/to?/picture").size == (48, 64)
    assert get(camera, "/picture", budget(hosts=["127.0.0.1"])).size == (48, 64)
    assert not unlisted.seen


def test_it_is_off_by_default(unlisted):
    with pytest.raises(RequestError, match="--allow-url-hosts"):
        get(unlisted, "/picture", budget())
    assert not unlisted.seen


@pytest.mark.parametrize(
    "url",
    [
        "http://{other}/",
        "http://{listed}@{other}/",
        "http://{other}/#{listed}",
        "http://{listed}/to?//{other}/",
    ],
)
def test_nothing_off_the_list_is_contacted(camera, unlisted, url):
    with pytest.raises(RequestError, match="expected a host that this server lists"):
        open_image(url.format(listed=camera.address, other=unlisted.address), budget(hosts=[camera.address]))
    assert not unlisted.seen


@pytest.mark.parametrize(
    ("path", "message"), [("/missing", "HTTP 404"), ("/loop", "redirects more than 5"), ("\0", "InvalidURL")]
)
def test_a_failure_is_named(camera, path, message):
    with pytest.raises(RequestError, match=message):
        get(camera, path)


def test_size_is_bounded_over_the_whole_request(camera, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FETCH_BYTES", len(PICTURE))
    spend = budget(hosts=[camera.address])
    get(camera, "/picture", spend)
    for path, left in (("/picture", spend), ("/endless", None)):
        with pytest.raises(RequestError, match=f"over {len(PICTURE)} bytes"):
            get(camera, path, left)


def test_time_is_bounded_even_while_bytes_drip_in(camera, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FETCH_SECONDS", 0.4)
    with pytest.raises(RequestError, match=r"over 0\.4 seconds"):
        get(camera, "/drip")
