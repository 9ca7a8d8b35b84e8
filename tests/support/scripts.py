"""Talking to the models of `plugins/scripted`."""

import json

from .parts import content_of
from .server import wait_until


def script(**steps):
    return json.dumps(steps)


def request_seen(response):
    """The request as the model was given it."""
    return json.loads(content_of(response))


def error_of(response, status=400):
    """The message, after checking the status and the shape that every error has."""
    assert response.status_code == status, response.text[:500]
    error = response.json()["error"]
    assert set(error) == {"message", "type", "param", "code"}
    assert error["code"] == status
    return error["message"]


def job_of(server, tag, model="scripted:all"):
    return server.get("/health").json()["models"][model]["jobs"].get(tag)


def wait_for_requests(server, running, waiting):
    expected = {"running": running, "waiting": waiting}
    wait_until(lambda: server.get("/health").json()["requests"] == expected, what=expected)
