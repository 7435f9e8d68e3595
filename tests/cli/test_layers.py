import subprocess
import sys

import pytest
from driver import ROOT


@pytest.mark.parametrize(
    ("folder", "include", "allowed"),
    [
        ("search", '"estimate/plan.h"', True),
        ("estimate", '"search/search.h"', False),
        ("runtime/train", '"estimate/plan.h"', False),
        ("runtime/comm", "<ATen/ATen.h>", False),
    ],
)
def test_the_check_of_includes_knows_the_order(tmp_path, folder, include, allowed):
    for name in ("search", "estimate", "runtime/train", "runtime/comm"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / folder / "file.cpp").write_text(f"#include {include}\n")
    done = subprocess.run([sys.executable, ROOT / ".ci/layers.py", tmp_path], capture_output=True, check=False)
    assert (done.returncode == 0) == allowed
