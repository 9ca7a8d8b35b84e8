"""The server: it knows HTTP and no model."""
