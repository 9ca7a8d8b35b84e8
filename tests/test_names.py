"""A name means one thing."""

import ast
from collections import Counter

from tests.support import ROOT

FILES = [file for package in ("flm_core", "flm_plugins") for file in (ROOT / package).rglob("*.py")]


def test_no_two_classes_share_a_name():
    nodes = (node for file in FILES for node in ast.parse(file.read_bytes()).body)
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert len(names) > 100 and [name for name, count in names.items() if count > 1] == []
