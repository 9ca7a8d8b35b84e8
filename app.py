"""`python app.py` is `flm serve`; `flask run` finds the factory here."""

from flm_core.cli.serve import serve
from flm_core.http import create_app

__all__ = ["create_app"]

if __name__ == "__main__":
    serve()
