"""The marshmallow schemas of requests and replies. `/openapi.json` is generated from them."""
