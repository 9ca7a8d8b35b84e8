"""One error shape on every route."""

from flask import Blueprint, Response, jsonify
from werkzeug.exceptions import HTTPException

from ..errors import ApiError, explain
from . import exchange

blueprint = Blueprint("failures", __name__)

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "5"}}


@blueprint.app_errorhandler(Exception)
def _reply(error: Exception) -> Response:
    if isinstance(error, HTTPException):
        failure = ApiError(error.code or 500, error.description or error.name)
        headers = {name: value for name, value in error.get_headers() if name != "Content-Type"}
    else:
        failure = explain(error, exchange.current().id)
        headers = _HEADERS.get(failure.status, {})
    response = jsonify(failure.body())
    response.status_code = failure.status
    response.headers.update(headers)
    return response
