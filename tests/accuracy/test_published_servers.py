"""The errors of `inference` on published measurements are those that bench/accuracy/README.md gives."""

import re
import sys

import numpy as np
import pytest
from driver import CARAVAN, ROOT

sys.path.insert(0, str(ROOT / "bench/accuracy"))
import fit_serving


def test_errors_in_the_fit(tmp_path):
    errors = np.array([fit_serving.errors_of(row, CARAVAN) for row in fit_serving.read_rows(tmp_path)])
    stated = re.findall(r"rows \|.*\| ([\d.]+)%, ([\d.]+)% \|\n", (ROOT / "bench/accuracy/README.md").read_text())
    assert np.array(list(fit_serving.summary(errors).values())) == pytest.approx(
        np.array(stated, float) / 100, abs=0.006
    )
