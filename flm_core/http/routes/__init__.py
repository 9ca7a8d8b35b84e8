"""The routes that ask no question of a model."""
