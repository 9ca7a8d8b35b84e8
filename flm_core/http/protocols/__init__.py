"""Each protocol parses a body into a `Draft`, which `asking` submits, and renders what comes back."""
