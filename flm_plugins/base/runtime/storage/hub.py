"""Downloading a checkpoint."""

import io
from collections.abc import Callable
from pathlib import Path

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import HfHubHTTPError, RemoteEntryNotFoundError
from tqdm import tqdm

from flm_plugins.base import ModelError, Report

from ..checkpoint import WEIGHTS
from ..source import Source
from .folders import building, sha256

_REQUIRED = "config.json", "generation_config.json", "tokenizer.json"
_OPTIONAL = (
    "tokenizer_config.json",
    "chat_template.jinja",
    "chat_template.json",
    "preprocessor_config.json",
    "processor_config.json",
)
_REMEDY = (
    "Check the network, set HF_TOKEN or HF_ENDPOINT if the hub needs them, and try again; "
    "or fetch the checkpoint some other way and pass its folder as --model-dir."
)


def download(
    source: Source, folder: Path, report: Report, vet: Callable[[Path], None], *, again: bool = False
) -> None:
    """Make `folder` hold the source's files. It appears only once all are there and verified.

    `vet` is shown the small files, and may refuse them before the weights are fetched.
    """
    with building(folder, resume=True, again=again) as partial:
        if partial:
            for name in source.files or (*_REQUIRED, *_OPTIONAL):
                if name != WEIGHTS:
                    _fetch(source, name, partial, report)
            vet(partial)
            _fetch(source, WEIGHTS, partial, report)
            if source.weights_sha256 and sha256(partial / WEIGHTS) != source.weights_sha256:
                (partial / WEIGHTS).unlink()
                raise ModelError(
                    f"{WEIGHTS} of {source.repository} arrived with the wrong SHA-256. {_REMEDY}"
                )


def _fetch(source: Source, name: str, folder: Path, report: Report) -> None:
    class Bar(tqdm):  # type: ignore[type-arg]
        def __init__(self, total: int | None = None, initial: int = 0, **_: object) -> None:
            super().__init__(total=total, initial=initial, file=io.StringIO())

        def display(self, msg: str | None = None, pos: int | None = None) -> None:
            report(f"Downloading {name}", int(self.n), int(self.total or self.n))

    try:
        hf_hub_download(source.repository, name, revision=source.revision, local_dir=folder, tqdm_class=Bar)
    except Exception as error:  # The hub, its HTTP client and the disk share no narrower type.
        if isinstance(error, RemoteEntryNotFoundError) and name in _OPTIONAL and not source.files:
            return
        cause = error if isinstance(error, HfHubHTTPError) else error.__cause__ or error
        reason = (
            f"the hub answered {cause.response.status_code} {cause.response.reason_phrase}"
            if isinstance(cause, HfHubHTTPError)
            else str(cause).rstrip(".")
        )
        raise ModelError(f"Cannot download {name} of {source.repository}: {reason}. {_REMEDY}") from error
