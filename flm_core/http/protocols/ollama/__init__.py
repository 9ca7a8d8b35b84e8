"""Ollama's routes. Their failures have Ollama's shape."""

from flask import Blueprint

from . import catalogue, endpoint, systemone

blueprint = Blueprint("ollama", __name__)
for _module in (catalogue, endpoint, systemone):
    blueprint.register_blueprint(_module.blueprint)
