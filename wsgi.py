"""`gunicorn -c gunicorn.conf.py wsgi:app`, configured by the `FLM_*` variables."""

from flm_core.http import create_app

app = create_app()
