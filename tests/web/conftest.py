"""One real Chromium for all the tests of the page."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import Server

from .playground import KEY, Playground

FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--use-fake-device-for-media-stream",
]
expect.set_options(timeout=30_000)


@pytest.fixture(scope="package")
def window():
    """A window costs more than most tests do. The page keeps its state by tab, so a tab each is enough."""
    chromium = shutil.which("chromium")
    assert chromium, "these tests need chromium on PATH"
    with sync_playwright() as playwright:
        context = playwright.chromium.launch(executable_path=chromium, args=FLAGS).new_context()
        context.new_page()  # It keeps the window open.
        yield context


@pytest.fixture
def visit(window):
    """Opens a server's page. A script error, a breach of the CSP or a request elsewhere fails the test."""
    opened = []

    def visit(server, permissions=("camera", "clipboard-read", "clipboard-write"), viewport=None):
        window.clear_permissions()
        window.grant_permissions(list(permissions))
        page = window.new_page()
        if viewport:
            page.set_viewport_size(viewport)
        opened.append(Playground(page, server.url))
        return opened[-1]

    yield visit
    for playground in opened:
        playground.page.close()
    assert [fault for playground in opened for fault in playground.faults] == []


@pytest.fixture
def scripted(visit, scripted_server):
    return visit(scripted_server)


@pytest.fixture(scope="package")
def strict_server():
    """It has a key, and room for 8 frames and 1 MiB of them."""
    limits = "--max-raw-frames", 8, "--max-raw-mb", 1
    with Server("scripted:all", "--api-key", KEY, *limits, plugins=["scripted"]) as server:
        yield server


@pytest.fixture
def strict(visit, strict_server):
    playground = visit(strict_server)
    playground.enter_key(KEY)
    expect(playground.model).to_be_visible()
    return playground
