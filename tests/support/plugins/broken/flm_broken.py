"""A plugin that cannot be imported."""

raise ImportError("libmissing.so is not there")
