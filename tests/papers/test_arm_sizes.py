"""An arm that is there for its size has that size, which is known before hours of training."""

from contextlib import closing

import pytest

from gst_cli.compress import accounting
from gst_cli.config import compose
from gst_cli.papers import jobs
from gst_cli.training.experiment import Experiment


def census_at_the_start(experiment, env, arm):
    words = [f"experiment={experiment}", f"env={env}", f"arms={arm}", "seed=0", "algo.buffer_size=10000"]
    (job,) = jobs.plan(compose.Composer(), words).jobs.values()
    with closing(Experiment(job.config)) as built:
        return accounting.census(trainee.network for trainee in built.learner.trainees.values())


def test_blocks_of_16_compress_by_nine_tenths_from_the_first_step():
    assert census_at_the_start("modern", "humanoid", "xor16").ratio >= 0.9


@pytest.mark.parametrize(
    ("experiment", "env", "arm"),
    [("modern", "humanoid", "narrow_51"), ("modern", "halfcheetah", "narrow_57")]
    + [("mujoco", env, "narrow") for env in ("hopper", "walker2d", "ant", "halfcheetah", "humanoid")],
)
def test_narrow_arm_holds_what_gst_stores_late_in_its_pruning(experiment, env, arm):
    tied = census_at_the_start(experiment, env, "gst")
    pruned = tied.nonzero - census_at_the_start(experiment, env, arm).nonzero
    assert 0.2 < pruned / tied.prunable < 0.4
