import pytest
from huggingface_hub import snapshot_download

from flm_plugins.smolvlm import SmolVlm


@pytest.fixture(scope="session")
def weights():
    """The published checkpoint in the hub's own cache, with the files that only transformers reads."""
    source = SmolVlm.source
    extra = ["processor_config.json", "tokenizer_config.json"]
    return snapshot_download(
        source.repository, revision=source.revision, allow_patterns=[*source.files, *extra]
    )
