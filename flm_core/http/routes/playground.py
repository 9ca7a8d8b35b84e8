"""The page at `/`."""

from pathlib import Path

from flask import Blueprint, Response, send_from_directory

blueprint = Blueprint("playground", __name__)

_FOLDER = Path(__file__).parents[2] / "web"
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self' blob: data:; media-src 'self' blob: data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)


@blueprint.get("/")
def page() -> Response:
    return asset("index.html")


@blueprint.get("/web/<name>")
def asset(name: str) -> Response:
    # Windows' registry often calls scripts plain text, and browsers refuse to run those.
    response = send_from_directory(
        _FOLDER, name, mimetype="text/javascript" if name.endswith(".js") else None
    )
    response.headers["Content-Security-Policy"] = _POLICY
    response.headers["Referrer-Policy"] = "same-origin"
    return response
