"""Getting alerts to a receiver that may be slow or away, without waiting for it."""

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Self

import click

from .api import http_client
from .monitor import Alert

MOST_WAITING = 200
RETRY_SECONDS = 300
_LONGEST_PAUSE = 5
_LAST_SECONDS = 3
"""For what is still waiting when the command ends."""


class Undelivered(Exception):
    """Its message holds no address, since one may hold a password."""

    def __init__(self, reason: str, *, final: bool = False) -> None:
        super().__init__(reason)
        self.final = final


class Courier:
    """Delivers in order, on a thread of its own, and reports every loss."""

    def __init__(self, receiver: str, deliver: Callable[[Alert], None]) -> None:
        self._receiver, self._deliver = receiver, deliver
        self._changed = threading.Condition()
        self._waiting: deque[tuple[float, Alert]] = deque()
        """With the time at which each is given up. The first stays here while it is tried."""

    def __enter__(self) -> Self:
        threading.Thread(target=self._run, name="courier", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            if not self._changed.wait_for(lambda: not self._waiting, _LAST_SECONDS):
                click.echo(f"Lost {len(self._waiting)} event(s) for {self._receiver}: stopping.", err=True)

    def post(self, alert: Alert) -> None:
        with self._changed:
            if len(self._waiting) >= MOST_WAITING:
                self._lose(self._waiting[1][1], f"{MOST_WAITING} are waiting")
                del self._waiting[1]
            self._waiting.append((time.monotonic() + RETRY_SECONDS, alert))
            self._changed.notify_all()

    def _run(self) -> None:
        pause = 0.0
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting)
                deadline, alert = self._waiting[0]
            try:
                self._deliver(alert)
                pause = 0
            except Undelivered as failure:
                if not failure.final and time.monotonic() < deadline:
                    if not pause:
                        click.echo(f"Cannot deliver to {self._receiver} ({failure}); retrying.", err=True)
                    time.sleep(pause := min(_LONGEST_PAUSE, 2 * pause or 0.25))
                    continue
                self._lose(alert, str(failure))
            with self._changed:
                self._waiting.popleft()
                self._changed.notify_all()

    def _lose(self, alert: Alert, reason: str) -> None:
        what = f"the {alert['event']} event of {alert['source']} at {alert['time']}"
        click.echo(f"Lost {what} for {self._receiver}: {reason}.", err=True)


def webhook(url: str) -> Callable[[Alert], None]:
    """Posts each alert as JSON."""
    http = http_client(url, timeout=10)

    def deliver(alert: Alert) -> None:
        try:
            with http.stream("POST", url, json=alert) as response:
                status = response.status_code
        except Exception as error:  # httpx lets some through, such as those of a proxy's settings.
            raise Undelivered(type(error).__name__) from None
        if status >= 300:
            raise Undelivered(f"HTTP {status}", final=status < 500 and status not in (408, 429))

    return deliver
