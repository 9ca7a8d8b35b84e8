"""Each protocol parses a body into a `Call`, and renders the events that come back."""
