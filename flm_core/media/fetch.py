"""Downloads from the hosts that the operator lists, and from no others."""

import asyncio
import time
from collections.abc import Collection

import httpx

from flm_plugins.base import RequestError

from . import limits
from .limits import Budget

_MAX_REDIRECTS = 5
_DEFAULT_PORTS = {"http": 80, "https": 443}


def fetch(url: str, budget: Budget) -> bytes:
    """All the downloads of one request share one allowance of bytes and one of time."""
    if not budget.fetch_hosts:
        raise RequestError("url is http(s), which is off without --allow-url-hosts; expected a data URL")
    started = time.monotonic()
    seconds_left = limits.MAX_FETCH_SECONDS - budget.fetch_seconds
    try:
        # A socket timeout starts again with every byte that drips in. Cancelling a task bounds the whole.
        return asyncio.run(asyncio.wait_for(_follow(httpx.URL(url), budget), seconds_left))
    except TimeoutError:
        raise RequestError(
            f"the request's downloads took over {limits.MAX_FETCH_SECONDS:g} seconds"
        ) from None
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        raise RequestError(f"url could not be fetched ({type(error).__name__})") from None
    finally:
        budget.fetch_seconds += time.monotonic() - started


async def _follow(url: httpx.URL, budget: Budget) -> bytes:
    _check_listed(url, budget.fetch_hosts)
    # The operator's proxies and .netrc are not for a client to use, and compression would hide the true size.
    async with httpx.AsyncClient(
        trust_env=False, timeout=None, headers={"Accept-Encoding": "identity"}
    ) as client:
        for _ in range(_MAX_REDIRECTS + 1):
            async with client.stream("GET", url) as response:
                if response.next_request is None:
                    return await _read(response, budget)
                url = response.next_request.url
            _check_listed(url, budget.fetch_hosts)
    raise RequestError(f"url redirects more than {_MAX_REDIRECTS} times")


def _check_listed(url: httpx.URL, hosts: Collection[str]) -> None:
    """An entry is `host`, for any port, or `host:port`."""
    host = f"[{url.host}]" if ":" in url.host else url.host
    port = url.port or _DEFAULT_PORTS.get(url.scheme, 0)
    listed = {entry.lower() for entry in hosts} & {url.host, host, f"{host}:{port}"}
    if url.scheme not in _DEFAULT_PORTS or not 0 < port < 65536 or not listed:
        raise RequestError(
            f"url leads to {host[:100]!a}, port {port}; expected a host that this server lists"
        )


async def _read(response: httpx.Response, budget: Budget) -> bytes:
    if response.status_code != httpx.codes.OK:
        raise RequestError(f"url was answered with HTTP {response.status_code}; expected 200")
    chunks = []
    async for chunk in response.aiter_raw():
        budget.fetched_bytes += len(chunk)
        if budget.fetched_bytes > limits.MAX_FETCH_BYTES:
            raise RequestError(f"the request's downloads are over {limits.MAX_FETCH_BYTES} bytes")
        chunks.append(chunk)
    return b"".join(chunks)
