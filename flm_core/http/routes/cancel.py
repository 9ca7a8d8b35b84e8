"""`POST /api/cancel`"""

from flask import Blueprint, Response, jsonify

from .. import exchange, fields, replies
from ..body import read_small_json
from ..openapi import documented

blueprint = Blueprint("cancel", __name__)


class CancelRequest(fields.Schema):
    request_id = fields.text(256, required=True)


@blueprint.post("/api/cancel")
@documented(replies.Cancelled, body=CancelRequest)
def cancel() -> Response:
    """Stop the one request that has this `request_id` or `X-Request-ID`."""
    name = CancelRequest().parse(read_small_json())["request_id"]
    count = exchange.current().service.scheduler.cancel_named(name)
    messages = {0: "No such request is waiting or running.", 1: "Cancelled."}
    shared = f"{count} requests have that name, so none was cancelled. Give each a name of its own."
    return jsonify(cancelled=count == 1, message=messages.get(count, shared))
