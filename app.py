"""`python app.py` is `flm serve`; `flask run` finds the factory here."""

from flm_core.api import create_app
from flm_core.cli.serve import serve

__all__ = ["create_app"]

if __name__ == "__main__":
    serve()
