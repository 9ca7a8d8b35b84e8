"""Pointing agent frameworks at a server, as their users do."""

from contextlib import contextmanager

import agents
import pytest


@contextmanager
def pointed_at(server):
    """Only the base URL and a key are set. The Agents SDK would send traces to OpenAI, unless told not to."""
    agents.set_trace_processors([])
    agents.set_tracing_disabled(True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        patch.setenv("OPENAI_API_KEY", "none")
        # The SDK keeps one pool of connections for the process, and each test has its own event loop.
        patch.setattr("agents.models.openai_provider._http_client", None)
        yield
