"""Downloading a checkpoint."""

import hashlib
import io
from collections.abc import Callable, Iterator
from pathlib import Path

from huggingface_hub import get_hf_file_metadata, hf_hub_url
from huggingface_hub.errors import HfHubHTTPError, RemoteEntryNotFoundError
from huggingface_hub.file_download import http_get
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]
from tqdm import tqdm

from flm_plugins.base import ModelError, Report

from ..checkpoint import WEIGHTS
from ..source import Source
from .folders import building, delete, sha256

_REQUIRED = "config.json", "generation_config.json", "tokenizer.json"
_OPTIONAL = (
    "tokenizer_config.json",
    "chat_template.jinja",
    "chat_template.json",
    "preprocessor_config.json",
    "processor_config.json",
)
_SHA256_DIGITS = 64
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


def _transfer(url: str, path: Path, report: Report) -> None:
    """Go on from where an attempt at the same content stopped. `hf_hub_download` would start again."""

    class Bar(tqdm):  # type: ignore[type-arg]
        def __init__(self, total: int | None = None, initial: int = 0, **_: object) -> None:
            super().__init__(total=total, initial=initial, file=io.StringIO())

        def display(self, msg: str | None = None, pos: int | None = None) -> None:
            report(f"Downloading {path.name}", int(self.n), int(self.total or self.n))

    found = get_hf_file_metadata(url)
    if found.etag and path.is_file() and found.etag in _etags(path):
        return
    version = hashlib.sha256(repr(found.etag).encode()).hexdigest()[:16]
    part = path.with_name(f"{path.name}.{version}.incomplete")
    delete(other for other in path.parent.glob(f"{path.name}.*.incomplete") if other != part)
    with part.open("ab") as file:
        if not found.size or file.tell() < found.size:
            # The client drops the token when it is redirected to another host.
            headers = build_hf_headers()
            http_get(
                url, file, resume_size=file.tell(), headers=headers, expected_size=found.size, tqdm_class=Bar
            )
    if len(found.etag or "") == _SHA256_DIGITS and sha256(part) != found.etag:
        part.unlink()
        raise ModelError("it arrived damaged")
    part.replace(path)


def _etags(path: Path) -> Iterator[str]:
    """The hub names a large file by its SHA-256, and a small one as git does."""
    yield sha256(path)
    with path.open("rb") as file:
        yield hashlib.file_digest(file, lambda: hashlib.sha1(b"blob %d\0" % path.stat().st_size)).hexdigest()


def _fetch(source: Source, name: str, folder: Path, report: Report) -> None:
    try:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        _transfer(hf_hub_url(source.repository, name, revision=source.revision), folder / name, report)
    except Exception as error:  # The hub, its HTTP client and the disk share no narrower type.
        if isinstance(error, RemoteEntryNotFoundError) and name in _OPTIONAL and not source.files:
            return
        cause = error if isinstance(error, HfHubHTTPError) else error.__cause__ or error
        reason = (
            f"the hub answered {cause.response.status_code} {cause.response.reason_phrase}"
            if isinstance(cause, HfHubHTTPError)
            else str(cause).rstrip(".")
        )
        instead = f" Meanwhile, you can serve {source.alternative} instead." if source.alternative else ""
        raise ModelError(
            f"Cannot download {name} of {source.repository}: {reason}. {_REMEDY}{instead}"
        ) from error
