import subprocess
import sys

import pytest
from launching import FORKED, HERE, environment, torchrun
from parallel_checks import CHECKS

RANKS = 4


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    return torchrun(RANKS, *FORKED, HERE / "parallel_checks.py", tmp_path_factory.mktemp("checks"), timeout=900)


@pytest.mark.slow
@pytest.mark.parametrize("check", CHECKS)
def test_on_every_rank(launch, check):
    assert launch.stdout.split().count(check) == RANKS, launch.stderr


@pytest.mark.quick
def test_one_process_needs_no_launcher():
    script = "import caravan.torch as c, small_moes as m; c._parallelize._join_ranks(); "
    script += "m.assert_follows(m.train(c.parallelize(m.make())), m.reference()[0])"
    subprocess.run([sys.executable, "-c", script], cwd=HERE, env=environment(), check=True)
