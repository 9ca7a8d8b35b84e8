"""Hosts, origins and keys. Every request goes to our own server; only its headers name others."""

import pytest
import requests

from tests.support import Server
from tests.support.scripts import error_of

KEY = {"Authorization": "Bearer sésame".encode()}


@pytest.fixture(scope="module")
def guarded():
    flags = ["--api-key", "sésame", "--cors-origins", "https://App.example/, http://b.example:3000"]
    with Server("scripted", *flags, env={"FLM_ALLOWED_HOSTS": "flm.example"}, plugins=["scripted"]) as server:
        yield server


@pytest.mark.parametrize(
    "host",
    [
        "localhost:1",
        "192.168.1.9:52625",
        "[::1]:80",
        "flm",
        "host.docker.internal",
        "NAS.local.",
        "a.home.arpa",
    ],
)
def test_local_names_are_served(scripted_server, host):
    assert scripted_server.get("/v1/models", headers={"Host": host}).ok


@pytest.mark.parametrize(
    "host", ["evil.example", "localhost.evil.example", "127.0.0.1.evil.example:80", "evil.example."]
)
def test_public_names_are_refused(scripted_server, host):
    headers = {"Host": host, "Origin": f"http://{host}"}
    assert "--allowed-hosts" in error_of(scripted_server.get("/health", headers=headers), 403)


@pytest.mark.parametrize(
    "origin",
    [
        "https://evil.example",
        "null",
        "http://localhost.evil.example",
        "http://127.0.0.1.evil.example",
        "http://localhost:80@evil.example",
        "http://evillocalhost",
        "http://192.168.1.9",
    ],
)
def test_foreign_origins_are_refused(scripted_server, origin):
    response = scripted_server.chat("hi", headers={"Origin": origin})
    assert "--cors-origins" in error_of(response, 403)
    assert "Access-Control-Allow-Origin" not in response.headers


def test_the_servers_own_page_is_served(scripted_server):
    assert scripted_server.chat("hi", headers={"Origin": scripted_server.url}).ok


def test_listed_hosts_and_origins(guarded):
    origin = {"Origin": "https://app.example", "Host": "flm.example:443"}
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    preflight = requests.options(f"{guarded.url}/v1/chat/completions", headers=origin | asking)
    assert (preflight.status_code, preflight.headers["Access-Control-Allow-Headers"]) == (
        200,
        "authorization",
    )
    response = guarded.chat("hi", headers=origin | KEY)
    assert (response.status_code, response.headers["Access-Control-Allow-Origin"]) == (200, origin["Origin"])
    assert guarded.chat("hi", headers={"Origin": "https://app.example.evil.example"} | KEY).status_code == 403


@pytest.mark.parametrize(
    "origin", ["http://localhost:3000", "https://127.0.0.1", "http://[::1]:1", "app://.", "tauri://localhost"]
)
def test_local_pages_and_desktop_apps_are_served(scripted_server, origin):
    response = scripted_server.chat("hi", headers={"Origin": origin})
    assert (response.status_code, response.headers["Access-Control-Allow-Origin"]) == (200, origin)


@pytest.mark.parametrize(
    ("flags", "statuses"),
    [(("--cors", 1), [200, 403]), (("--cors", 0), [403, 403]), (("--cors-origins", "*"), [200, 200])],
)
def test_only_a_star_admits_every_website(flags, statuses):
    with Server("scripted", *flags, plugins=["scripted"]) as server:
        origins = "http://localhost:3000", "https://any.example"
        assert [server.chat("hi", headers={"Origin": origin}).status_code for origin in origins] == statuses


@pytest.mark.parametrize("header", [None, "Bearer", "Bearer sesame", "Basic sésame".encode(), b"Bearer \xff"])
def test_a_wrong_key(guarded, header):
    response = guarded.chat("hi", headers={"Authorization": header})
    assert "API key" in error_of(response, 401)
    assert response.headers["WWW-Authenticate"] == "Bearer"


def test_which_routes_need_the_key(guarded):
    assert all(guarded.get(path).ok for path in ("/", "/health", "/openapi.json"))
    for path in ("/v1/models", "/metrics", "/api/npu/status", "/api/version"):
        assert (guarded.get(path).status_code, guarded.get(path, headers=KEY).status_code) == (401, 200)
    assert guarded.post("/v1/preview", data=b"a file").status_code == 401
    assert "sésame" not in guarded.log


def test_without_a_key_any_key_passes(scripted_server):
    assert scripted_server.chat("hi", headers={"Authorization": "Bearer anything"}).ok
