"""A seeded sample of bench/launch_grid.py: every plan that is offered exports, and reads back as itself."""

import sys

from driver import CARAVAN, ROOT

sys.path.insert(0, str(ROOT / "bench"))
import launch_grid


def test_a_sample_of_the_grid():
    checker = launch_grid.Checker(CARAVAN, top=3)
    outcomes = {job: checker.check(job) for job in launch_grid.sample(80)}
    assert {job: outcome for job, outcome in outcomes.items() if outcome not in launch_grid.PASSES} == {}
    assert {job.framework for job, outcome in outcomes.items() if outcome == "read back"} == {*launch_grid.FRAMEWORKS}
