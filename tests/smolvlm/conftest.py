import pytest
from huggingface_hub import snapshot_download

from flm_plugins.smolvlm import SmolVlm, SmolVlm2


def published(source):
    """A checkpoint in the hub's own cache, with the files that only transformers reads."""
    extra = ["processor_config.json", "tokenizer_config.json"]
    return snapshot_download(
        source.repository, revision=source.revision, allow_patterns=[*source.files, *extra]
    )


@pytest.fixture(scope="session")
def weights():
    return published(SmolVlm.source)


@pytest.fixture(scope="session")
def video_weights():
    return published(SmolVlm2.source)
