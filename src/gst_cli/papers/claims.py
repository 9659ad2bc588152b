"""What the two papers claim, and the rule by which our figures reproduce each claim or do not."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from gst_cli.papers import records
from gst_cli.papers.comparison import Arms, Tasks, budget, in_points, mean, percent, relative_difference
from gst_cli.report import statistics, tables
from gst_cli.report.results import Result
from gst_cli.report.statistics import MIN_SEEDS, Estimate, Verdict

REPRODUCED, NOT_REPRODUCED, NOT_RUN = "reproduced", "not reproduced", "not run at this budget"
# The cubic timetable's mean sparsity: none for a fifth of the steps, 3/4 of 80% for three fifths, and 80% for the last.
STANDARD_SPARSITY = 0.8 * (0.6 * 0.75 + 0.2)
TARGET_RATIO, TARGET_LEAD, TARGET_RETURN = 0.75, 0.25, 0.95
_RESNET_PARAMETERS, _ALEXNET_PARAMETERS = 464_154, 61_100_840  # with ten classes, and with a thousand
_FAILURES = ("failed", "not finite")
_LARGE_PARAMETERS, _LARGE_COMPUTE_SECONDS = 7e9, 50
_SMALL_MODEL = "smollm2_135m"


class Finding(NamedTuple):
    ours: str = "none"
    budget: str = ""
    verdict: str = NOT_RUN


class Claim(NamedTuple):
    experiment: str
    env: str
    subject: str
    paper: str
    judge: Callable[[Arms], Finding]

    def row(self, tasks: Tasks) -> list[str]:
        return [self.subject, self.paper, *self.judge(tasks.get(self.env, {}))]


def _is_fair(result: Result, least_seeds: int = 1) -> bool:
    """Whether the arm and its baseline are the table's own, and all their seeds have ended."""
    groups = [group for group in (result.group, result.baseline) if group]
    ended = all(run.status in _FAILURES for group in groups for run in group.left_out)
    is_own = not any(run.summary["altered"] for group in groups for run in group.runs)
    return ended and is_own and all(group.seeds_started >= least_seeds for group in groups)


def _finding(ours: str, result: Result, least_steps: float, holds: bool, least_seeds: int = 1) -> Finding:
    if mean(result, "steps") < least_steps or not _is_fair(result, least_seeds):
        return Finding(ours, budget(result))
    return Finding(ours, budget(result), REPRODUCED if holds and not result.group.left_out else NOT_REPRODUCED)


def _compared(arms: Arms, arm: str) -> Result | None:
    return arms[arm] if arm in arms and arms[arm].baseline else None


def _size(result: Result) -> str:
    return f"average CR {percent(result.compression_avg)}, storing {tables.stored(result)} values"


def _reward(result: Result) -> str:
    return f"return {percent(relative_difference(result), '+')} against dense: {result.verdict}"


def _ratio_without_drop(arm: str, least_ratio: float, least_steps: int, arms: Arms) -> Finding:
    if not (result := _compared(arms, arm)):
        return Finding()
    holds = result.compression_avg.value >= least_ratio and result.verdict == Verdict.NO_DROP
    return _finding(f"{_size(result)}; {_reward(result)}", result, least_steps, holds, MIN_SEEDS)


def lead_over_iterative(arms: Arms) -> Estimate:
    """The timetable fixes iterative pruning's CR, so without such a run it is worked out."""
    gst = arms["gst"]
    theirs = (
        arms["iterative"].compression_avg.value
        if "iterative" in arms
        else STANDARD_SPARSITY * mean(gst, "covered_share")
    )
    return Estimate(*(ratio - theirs for ratio in gst.compression_avg))


def _lead_without_drop(least_steps: int, arms: Arms) -> Finding:
    if not (result := _compared(arms, "gst")):
        return Finding()
    lead = lead_over_iterative(arms)
    whose = "iterative pruning" if "iterative" in arms else "the standard timetable's CR"
    holds = lead.value >= 0.25 and result.verdict == Verdict.NO_DROP
    ours = f"{in_points(lead)} points above {whose}, storing {tables.stored(result)} values; {_reward(result)}"
    return _finding(ours, result, least_steps, holds, MIN_SEEDS)


def target_verdict(arms: Arms) -> str:
    """On this project's own target for GST, which is about means."""
    gst = arms["gst"]
    compresses = gst.compression_avg.value >= TARGET_RATIO and lead_over_iterative(arms).value >= TARGET_LEAD
    learns = 1 + relative_difference(gst).value >= TARGET_RETURN and not gst.group.left_out
    return "not tested" if not _is_fair(gst) else "met" if compresses and learns else "missed"


def _accuracy(
    arms: Arms, *, ratio: float, gap: float, steps: int, parameters: int, accuracy: float = 0, dense: float = 0
) -> Finding:
    """It takes those `steps` and `parameters` to test the claim, and a dense network as accurate as `dense`."""
    if not (result := _compared(arms, "gst")):
        return Finding()
    points = in_points(result.difference, "+")
    ours = f"{_size(result)}; accuracy {percent(result.mean)}, {points} points against dense"
    holds = result.compression_avg.value >= ratio and result.mean.value >= accuracy and result.difference.value >= -gap
    can_tell = mean(result, "parameters_dense") == parameters and arms["dense"].mean.value >= dense
    return _finding(ours, result, steps if can_tell else math.inf, holds)


def _shares(result: Result) -> str:
    return ", ".join(percent(statistics.bootstrap(result.group.figures(name)), "", 2) for name in records.UNCHANGED)


def _mostly_unchanged(arms: Arms) -> Finding:
    if not arms:
        return Finding()
    shares = {arm: statistics.bootstrap(result.group.figures(records.UNCHANGED[0])) for arm, result in arms.items()}
    ours = "; ".join(f"{arm}: {percent(share, '', 2)}" for arm, share in shares.items())
    if not all(result.mean.value > 0 for result in arms.values()):  # with no reward, nothing is learnt or changed
        return Finding(ours, budget(next(iter(arms.values()))))
    return _finding(ours, next(iter(arms.values())), 32, all(share.value > 0.99 for share in shares.values()))


def _unchanged_as_published(model: str, rate: str, published: Sequence[float], arms: Arms) -> Finding:
    """It holds if at most a quarter more values change than did in the paper, over each span."""
    if result := arms.get(f"{model}_{rate}"):
        changed = [100 - 100 * mean(result, name) for name in records.UNCHANGED]
        holds = all(ours <= 1.25 * (100 - theirs) for ours, theirs in zip(changed, published, strict=True))
        return _finding(_shares(result), result, 32, holds)
    result = arms.get(f"{_SMALL_MODEL}_{rate}")
    return Finding(f"on SmolLM2-135M instead: {_shares(result)}", budget(result)) if result else Finding()


def gbit_per_s_needed(sync_bytes: float, compute_seconds: float) -> float:
    """For a blocking learner to compute 90% of the time."""
    return 8e-9 * sync_bytes / (compute_seconds / 9)


def _at_7b(describe: Callable[[float], str], most_bytes: float, arms: Arms) -> Finding:
    """A smaller model's bytes are scaled up for the reader, but test nothing."""
    if not {"dense", "pulse"} <= set(arms):
        return Finding()
    parameters = mean(arms["pulse"], "parameters_dense")
    growth = max(_LARGE_PARAMETERS / parameters, 1)
    dense, pulse = (growth * mean(arms[arm], "bytes_per_sync") for arm in ("dense", "pulse"))
    ours = f"{describe(dense)} to {describe(pulse)}"
    if growth > 1:
        return Finding(f"{ours}, projected from {parameters / 1e6:,.0f}M parameters", budget(arms["pulse"]))
    return _finding(ours, arms["pulse"], 8, pulse <= most_bytes)


def _lossless(arms: Arms) -> Finding:
    if not {"dense", "pulse"} <= set(arms):
        return Finding()
    dense, pulse = (
        {run.seed: run.summary["weights_sha256"] for run in arms[arm].group.runs} for arm in ("dense", "pulse")
    )
    if not (same := [dense[seed] == pulse[seed] for seed in dense if seed in pulse]):
        return Finding()
    return _finding(f"the same final weights for {sum(same)} of {len(same)} seeds", arms["pulse"], 8, all(same))


def _qwen(size: str, rate: str, *published: float) -> Claim:
    subject = f"Qwen2.5-{size} at {rate}: unchanged after 1, 8, 32 steps"
    judge = partial(_unchanged_as_published, f"qwen2.5_{size.lower()}", rate, published)
    return Claim("pulse_sparsity", "arithmetic", subject, ", ".join(f"{share:.2f}%" for share in published), judge)


def _highest_ratio(arm: str, arms: Arms) -> Finding:
    return _ratio_without_drop(arm, 0.665, 500_000, arms)


_resnet = partial(_accuracy, ratio=0.682, gap=0.008, parameters=_RESNET_PARAMETERS)
_SHIFT, _HIGHEST = "block4-friendly block2, S_shift 0.25", "CR 66.5% with no reward drop, its highest"
_LEAD = "average CR 25 to 41.5 points above iterative pruning; no reward drop"
CLAIMS = (
    Claim("modern", "halfcheetah", "HalfCheetah, modern TD3", _LEAD, partial(_lead_without_drop, 200_000)),
    Claim("modern", "humanoid", "Humanoid, modern TD3", _LEAD, partial(_lead_without_drop, 500_000)),
    Claim("modern", "humanoid", f"Humanoid, modern TD3, {_SHIFT}", _HIGHEST, partial(_highest_ratio, "friendly")),
    Claim("td3_mujoco", "halfcheetah", "HalfCheetah, TD3", _LEAD, partial(_lead_without_drop, 200_000)),
    Claim("td3_mujoco", "humanoid", "Humanoid, TD3", _LEAD, partial(_lead_without_drop, 500_000)),
    Claim("td3_mujoco", "humanoid", f"Humanoid, {_SHIFT}", _HIGHEST, partial(_highest_ratio, "friendly_0.25")),
    Claim(
        *("breakout", "breakout", "Breakout, A2C, B = 2", "average CR 71.9%; no reward drop"),
        partial(_ratio_without_drop, "gst", 0.719, 10_000_000),
    ),
    Claim(
        *("football", "football", "Football, PPO, B = 4", "average CR 73.6%; no reward drop"),
        partial(_ratio_without_drop, "gst", 0.736, 500_000),
    ),
    Claim(
        *("cifar10", "cifar10", "CIFAR-10, ResNet-32, against dense", "CR 68.2%; accuracy 0.8 below dense"),
        partial(_resnet, steps=30 * 391, dense=0.88),
    ),
    Claim(
        *("cifar10", "cifar10", "CIFAR-10, ResNet-32, full schedule", "CR 68.2%; accuracy 91.4%, 0.8 below dense"),
        partial(_resnet, steps=64_000, accuracy=0.914),
    ),
    Claim(
        *("imagenet", "imagenet", "ImageNet, AlexNet", "CR 62.9%; accuracy 55.8%, 0.4 below dense"),
        partial(_accuracy, ratio=0.629, gap=0.004, steps=900_000, parameters=_ALEXNET_PARAMETERS, accuracy=0.558),
    ),
    Claim("pulse_sparsity", "arithmetic", "bf16 values that a step leaves unchanged", "over 99%", _mostly_unchanged),
    _qwen("0.5B", "3e-6", 99.26, 98.81, 98.35),
    _qwen("1.5B", "3e-6", 99.43, 99.10, 98.77),
    _qwen("1.5B", "1e-6", 99.73, 99.63, 99.53),
    _qwen("7B", "3e-6", 99.14, 98.60, 98.04),
    Claim("pulse_bandwidth", "arithmetic", "patches against full syncs", "bit-identical training", _lossless),
    Claim(
        *("pulse_bandwidth", "arithmetic", "one sync of a 7B model", "14 GB to about 108 MB"),
        partial(_at_7b, lambda size: tables.amount(size, tables.BYTES), 108e6),
    ),
    Claim(
        *("pulse_bandwidth", "arithmetic", "bandwidth for 90% utilisation, at 7B and 50 s a sync", "20 to 0.2 Gbit/s"),
        partial(
            _at_7b,
            lambda size: f"{gbit_per_s_needed(size, _LARGE_COMPUTE_SECONDS):.2g} Gbit/s",
            0.2 / gbit_per_s_needed(1, _LARGE_COMPUTE_SECONDS),
        ),
    ),
)
HEADER = ("claim", "the paper", "ours", "budget", "verdict")


def rows(experiment: str, tasks: Tasks) -> list[list[str]]:
    return [claim.row(tasks) for claim in CLAIMS if claim.experiment == experiment]
