"""The Flask application. A request passes the guards, a schema, and then goes to the service as a `Call`."""

import logging
from typing import Any

import msgspec
from flask import Flask
from flask.json.provider import JSONProvider

from .. import heap
from ..metrics import Metrics
from ..service import Service
from ..settings import Settings
from . import exchange, guards, openapi
from .exchange import service_of
from .protocols import decisions, ollama
from .protocols.chat import endpoint as chat
from .protocols.responses import endpoint as responses
from .routes import cancel, frames, info, playground, preview

__all__ = ["create_app", "service_of"]


class _Json(JSONProvider):
    def dumps(self, obj: Any, **kwargs: Any) -> str:
        return msgspec.json.encode(obj, enc_hook=str).decode()

    def loads(self, s: str | bytes, **kwargs: Any) -> Any:
        return msgspec.json.decode(s)


def create_app(settings: Settings | None = None) -> Flask:
    """Build the application, and begin to fetch and load its model."""
    logging.basicConfig(format="[%(asctime)s] [%(levelname)s] %(message)s", datefmt="%Y-%m-%d %H:%M:%S %z")
    for package in ("flm_core", "flm_plugins", "waitress"):
        logging.getLogger(package).setLevel(logging.INFO)

    heap.share_among_threads()
    service = Service(settings or Settings.from_env_or_exit())
    app = Flask(__name__, static_folder=None)
    app.json = _Json(app)
    app.url_map.merge_slashes = False
    app.extensions.update(flm=service, flm_metrics=Metrics(service))
    for module in (
        exchange,
        guards,
        chat,
        responses,
        decisions,
        ollama,
        cancel,
        frames,
        info,
        openapi,
        playground,
        preview,
    ):
        app.register_blueprint(module.blueprint)
    service.start()
    return app
