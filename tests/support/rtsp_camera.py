"""Runs `tools/harness/rtsp_camera.py`."""

import runpy
from pathlib import Path

runpy.run_path(str(Path(__file__).parents[2] / "tools/harness/rtsp_camera.py"), run_name="__main__")
