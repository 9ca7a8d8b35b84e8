import pytest

from flm_plugins.base.runtime.text import ChatFormat
from tests.text.scripted import DIALECT, SIZE, write_folder


@pytest.fixture(scope="session")
def chat(tmp_path_factory):
    return ChatFormat(write_folder(tmp_path_factory.mktemp("text")), DIALECT, SIZE)
