"""Fixtures for every test."""

import os

import psutil
import pytest

from tests.support import TOY, Server


def pytest_runtest_setup(item):
    for system, here in (("posix", psutil.POSIX), ("linux", psutil.LINUX)):
        if item.get_closest_marker(system) and not here:
            pytest.skip(f"only for {system}")


@pytest.fixture(scope="session", autouse=True)
def _own_store(tmp_path_factory):
    """No test reads the developer's settings, or touches their models."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("FLM_") and not name.startswith("FLM_TEST_"):
                patch.delenv(name)
        patch.setenv("FLM_MODEL_PATH", str(tmp_path_factory.mktemp("store")))
        yield


@pytest.fixture(scope="session")
def toy_server():
    """`flm serve` with the toy model and the default flags."""
    with Server(TOY) as server:
        yield server


@pytest.fixture(scope="session")
def scripted_server():
    """`flm serve` with the models of `tests/support/plugins/scripted`."""
    with Server("scripted:all", plugins=["scripted"]) as server:
        yield server
