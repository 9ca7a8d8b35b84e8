import pytest

from tests.oracle.compare import NO_CACHES, load_model
from tools.random_checkpoint import write_small


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """A random checkpoint. Tests that damage one make their own."""
    return write_small(tmp_path_factory.mktemp("small"))


@pytest.fixture(scope="session")
def small_published(tmp_path_factory):
    """The same sizes, with the published tokenizer and template."""
    return write_small(tmp_path_factory.mktemp("published"), seed=1, published_text=True)


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("converted")


@pytest.fixture(scope="session")
def fp32(small, store):
    return load_model(small, store, **NO_CACHES)
