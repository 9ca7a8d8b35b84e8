"""The configuration that `flm serve` gives gunicorn, from the `FLM_*` variables."""

from flm_core.http.servers import gunicorn_config
from flm_core.settings import Settings

globals().update(gunicorn_config(Settings.from_env_or_exit()))
