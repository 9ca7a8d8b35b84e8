"""Who may use the server: the Host and Origin checks, CORS and the API key."""

import hmac
import ipaddress
import os
import re
import socket
from urllib.parse import urlsplit

from flask import Blueprint, Response, request

from ..errors import ApiError
from ..settings import Settings
from . import exchange

blueprint = Blueprint("guards", __name__)

_LOCAL_SUFFIXES = (".localhost", ".local", ".localdomain", ".internal", ".lan", ".home", ".home.arpa")
_LOCAL_ORIGIN = re.compile(
    r"https?://(([\w-]+\.)*localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?|(app|tauri|vscode-webview)://[\w.:-]*",
    re.ASCII | re.IGNORECASE,
)
"""Pages that the browser's own machine serves, and desktop apps. No website has such an origin."""
OPEN_ENDPOINTS = {"info.health", "openapi.document", "playground.page", "playground.asset"}
"""These need no key: a load balancer has none, and the page is where a person types theirs."""


def _hostname(host: str) -> str | None:
    try:
        return (urlsplit(f"//{host}").hostname or "").rstrip(".")
    except ValueError:
        return None


def _host_allowed(host: str, settings: Settings) -> bool:
    """A page can reach us under its own name by DNS rebinding, but only under a name in the public DNS."""
    name = _hostname(host)
    if name is None:
        return False
    if "." not in name or name.endswith(_LOCAL_SUFFIXES) or "*" in settings.allowed_hosts:
        return True
    if name in map(_hostname, (socket.gethostname(), settings.host, *settings.allowed_hosts)):
        return True
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def _origin_admitted(origin: str, settings: Settings) -> bool:
    listed = [entry.rstrip("/") for entry in settings.cors_origins]
    return settings.cors and (
        origin.lower() in listed or "*" in listed or bool(_LOCAL_ORIGIN.fullmatch(origin))
    )


@blueprint.before_app_request
def _check() -> None:
    settings = exchange.current().service.settings
    host = request.headers.get("Host", "")
    if not _host_allowed(host, settings):
        raise ApiError(403, f"The Host {host[:100]!r} is not a name of this server. See --allowed-hosts.")
    origin = request.origin
    own = origin is None or origin.partition("://")[2].lower() == host.lower() != ""
    if origin is not None and not own and not _origin_admitted(origin, settings):
        raise ApiError(
            403, f"Pages of the Origin {origin[:100]!r} may not use this server. See --cors-origins."
        )
    if settings.api_key and request.method != "OPTIONS" and request.endpoint not in OPEN_ENDPOINTS:
        scheme, _, key = request.headers.get("Authorization", "").partition(" ")
        matches = hmac.compare_digest(key.strip().encode("latin-1"), os.fsencode(settings.api_key.strip()))
        if not matches or scheme.lower() != "bearer":
            raise ApiError(401, "The API key is missing or wrong. Send it as `Authorization: Bearer KEY`.")


@blueprint.after_app_request
def _add_headers(response: Response) -> Response:
    response.headers["X-Content-Type-Options"] = "nosniff"
    response.vary.add("Origin")
    if request.origin and _origin_admitted(request.origin, exchange.current().service.settings):
        response.access_control_allow_origin = request.origin
        response.headers["Access-Control-Expose-Headers"] = "X-Request-ID, Retry-After"
        if request.method == "OPTIONS":
            response.headers["Access-Control-Allow-Methods"] = "GET, POST"
            response.access_control_allow_headers = request.access_control_request_headers
            response.access_control_max_age = 600
    return response
