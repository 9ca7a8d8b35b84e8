"""The plugin contract (`base`) and the built-in model plugins."""
