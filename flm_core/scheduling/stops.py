"""Stop strings, found in text that arrives in pieces."""

from collections.abc import Sequence


class StopFilter:
    """Passes text on up to the first stop string, holding back whatever might become one."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = [stop for stop in stops if stop]
        self.held = ""
        self.stopped = False

    def feed(self, text: str) -> str:
        if not self._stops:
            return text
        text = self.held + text
        # The stop that ends first wins, so the result does not depend on where the pieces were cut.
        found = [(start + len(stop), start) for stop in self._stops if (start := text.find(stop)) >= 0]
        if found:
            self.held, self.stopped = "", True
            return text[: min(found)[1]]
        earliest = max(0, len(text) - max(map(len, self._stops)))
        cut = next(
            cut
            for cut in range(earliest, len(text) + 1)
            if any(s.startswith(text[cut:]) for s in self._stops)
        )
        self.held = text[cut:]
        return text[:cut]
