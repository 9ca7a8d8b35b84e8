"""A stand-in for the Hugging Face hub, which serves one folder as one repository, or as any."""

import hashlib
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Self


class Hub(ThreadingHTTPServer):
    """`env` points a command at it, with a store under `home`.

    Files named in `refused` get a 403. `pauses` maps a name to how many of its bytes are sent before the
    rest waits for `go_on`. `downloads` lists each name asked for, and `offsets` the byte it was asked from.
    """

    def __init__(self, folder: Path, repository: str | None, revision: str, home: Path) -> None:
        super().__init__(("127.0.0.1", 0), _Files)
        self.folder, self.repository, self.revision = folder, repository, revision
        self.refused, self.pauses, self.go_on = set(), {}, threading.Event()
        self.downloads, self.offsets = [], []
        self.env = {
            "HF_ENDPOINT": f"http://127.0.0.1:{self.server_port}",
            "HF_HUB_OFFLINE": "0",
            "HF_HOME": str(home / "hf"),
            "FLM_MODEL_PATH": str(home / "store"),
            "FLM_PRECISION": "int8",
        }

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.05,)).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.go_on.set()
        self.shutdown()
        self.server_close()


class _Files(BaseHTTPRequestHandler):
    def do_HEAD(self, offset: int = 0) -> bytes:
        hub = self.server
        folder, name = self.path.rsplit("/", 1)
        if name in hub.refused or (hub.repository and folder != f"/{hub.repository}/resolve/{hub.revision}"):
            self.send_error(403)
            return b""
        if not (hub.folder / name).exists():
            self.send_response(404)
            self.send_header("X-Error-Code", "EntryNotFound")
            self.end_headers()
            return b""
        content = (hub.folder / name).read_bytes()
        self.send_response(206 if offset else 200)
        self.send_header("Content-Length", len(content) - offset)
        if offset:
            self.send_header("Content-Range", f"bytes {offset}-{len(content) - 1}/{len(content)}")
        self.send_header("ETag", hashlib.sha256(content).hexdigest())
        self.send_header("X-Repo-Commit", hashlib.sha1(hub.revision.encode()).hexdigest())
        self.end_headers()
        return content

    def do_GET(self) -> None:
        hub, name = self.server, self.path.rsplit("/", 1)[1]
        offset = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").split("-")[0])
        hub.downloads.append(name)
        hub.offsets.append(offset)
        content = self.do_HEAD(offset)
        pause = max(offset, hub.pauses.get(name, len(content)))
        with suppress(ConnectionError):
            self.wfile.write(content[offset:pause])
            if pause < len(content):
                hub.go_on.wait()
                self.wfile.write(content[pause:])

    def log_message(self, *_: object) -> None:
        pass
