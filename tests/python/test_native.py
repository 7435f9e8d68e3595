import subprocess
import sys

import pytest
from launching import environment

from caravan import _native


def test_importing_caravan_leaves_torch_alone():
    code = "import sys, caravan, caravan._native; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], env=environment(), check=True)


def test_the_cluster_comes_from_the_argument_or_else_the_variable(monkeypatch):
    monkeypatch.setenv("CARAVAN_CLUSTER", "no-such-cluster")
    assert _native.discover_topology(0, 0, 1, "frontier", lambda own: [own]) == [(0, 0, 0)]
    with pytest.raises(ValueError, match=r"on rank 0, .*no-such-cluster"):
        _native.discover_topology(0, 0, 1, "", lambda own: [own])


def test_the_native_module_refuses_a_stray_member():
    with pytest.raises(ValueError, match="destination is 2, but must be from 0 to 1"):
        _native.HopPlan("two-level", [(0, 0, 0), (1, 0, 0)]).next(0, 0, 2)
    with pytest.raises(ValueError, match="member is 1, but must be from 0 to 0"):
        _native.discover_topology(1, 1, 2, "", lambda own: [own])
