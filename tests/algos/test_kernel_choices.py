import pytest

from gst_cli.kernels import sparse
from gst_cli.nets.products import live_blocks
from harness import SHIFTING, advance, experiment, resume, train

TIMETABLE = SHIFTING[:3]


@pytest.mark.parametrize("algo", ["td3", "sac"])
def test_a_second_core_changes_no_bit(tmp_path, algo):
    words = f"algo={algo}", "recipe=modern", "steps=150"
    one, two = (train(tmp_path / str(threads), *words, f"threads={threads}") for threads in (1, 2))
    assert one["weights_sha256"] == two["weights_sha256"]


def test_resume_is_exact_across_a_change_of_kernel(tmp_path):
    words = *TIMETABLE, "gst.prune.pattern=blocks", f"algo.batch_size={sparse.WIDTH}"
    trial = experiment(*words)
    layer = trial.learner.trainees["critic1"].network.layers[1]
    for steps, skips in ((130, False), (70, True)):
        advance(trial, steps)
        assert (live_blocks(layer, sparse.WIDTH) is not None) == skips
    whole = train(tmp_path / "whole", *words, "steps=260")
    train(tmp_path / "broken", *words, "steps=130")
    resume(tmp_path / "broken", "steps=200")
    assert resume(tmp_path / "broken", "steps=260")["weights_sha256"] == whole["weights_sha256"]
