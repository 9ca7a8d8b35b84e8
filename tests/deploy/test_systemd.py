import subprocess
import sysconfig

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.full


@pytest.fixture(params=["flm.service", "flm-watch.service"])
def unit(request, tmp_path):
    """The shipped unit, with the path of this environment's `flm`, which systemd looks for."""
    text = (ROOT / "deploy" / request.param).read_text()
    path = tmp_path / request.param
    path.write_text(text.replace("/opt/flm/bin", sysconfig.get_path("scripts")))
    return path


def analyze(*arguments):
    return subprocess.run(["systemd-analyze", *arguments], capture_output=True, text=True)


def test_systemd_finds_no_fault(unit):
    result = analyze("verify", unit)
    assert result.returncode == 0, result.stderr
    assert unit.name not in result.stderr  # A misspelt setting is only a warning.


def test_its_exposure_is_at_most_two_in_ten(unit):
    result = analyze("security", "--offline=true", "--threshold=20", unit)
    assert result.returncode == 0, result.stdout + result.stderr
