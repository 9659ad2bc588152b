"""Size of a Humanoid policy.gst, and its latency per action on one core beside dense PyTorch and onnxruntime.

All three compute the same policy, from a NumPy observation to a NumPy action in the task's bounds, and take turns.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
import safetensors.torch
import torch

from gst_cli import load_policy
from gst_cli.base import machine
from gst_cli.policy import export, graph

BRIEF = "env=humanoid algo=td3 recipe=classic steps=400 algo.warmup_steps=300 eval.episodes=1"
PRUNED = "gst.prune.schedule=cubic gst.prune.max_sparsity="
VARIANTS = ("gst.block=4", f"{PRUNED}0.5", f"{PRUNED}0.8", "sync.dtype=fp32", "gst=dense")


def dense_pytorch(plain: dict[str, torch.Tensor]):
    layers = [(plain[f"layers.{number}.weight"], plain[f"layers.{number}.bias"]) for number in range(3)]
    centre, radius = ((plain["action_high"] + sign * plain["action_low"]) / 2 for sign in (1, -1))

    @torch.inference_mode()
    def act(observation: np.ndarray) -> np.ndarray:
        hidden = torch.from_numpy(observation)
        for weight, bias in layers[:-1]:
            hidden = torch.addmv(bias, weight, hidden).relu_()
        return torch.addcmul(centre, radius, torch.addmv(layers[-1][1], layers[-1][0], hidden).tanh_()).numpy()

    return act


def latencies(path: Path) -> None:
    policy, options = load_policy(path), onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph.to_onnx(policy), options)
    runners = {
        "load_policy": policy,
        "dense PyTorch": dense_pytorch(safetensors.torch.load(export.to_safetensors(policy))),
        "onnxruntime": lambda observation: session.run(None, {"observation": observation[None]})[0][0],
    }
    observations = np.random.default_rng(0).standard_normal((500, policy.spaces.observation_size), np.float32)
    seconds, actions = {name: [] for name in runners}, {}
    for _ in range(41):
        for name, runner in runners.items():
            started = time.perf_counter()
            actions[name] = [runner(observation) for observation in observations]
            seconds[name].append((time.perf_counter() - started) / len(observations))
    print("\n| runner | µs per action | largest difference |\n| --- | --- | --- |")
    for name in runners:
        difference = np.abs(np.subtract(actions[name], actions["load_policy"])).max()
        print(f"| {name} | {statistics.median(seconds[name][1:]) * 1e6:.1f} | {difference:.0e} |")


def main() -> None:
    machine.use_threads(1)
    print(f"{machine.processor()}\n\n| settings | bytes | of dense fp32 |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(scratch, str(number), "policy.gst") for number in range(len(VARIANTS))]
        for variant, path in zip(VARIANTS, paths, strict=True):
            words = [*BRIEF.split(), *variant.split(), f"hydra.run.dir={path.parent}"]
            subprocess.run([sys.executable, "-m", "gst_cli", *words], capture_output=True, check=True)
            dense = 4 * sum(layer.entries + layer.out_features for layer in load_policy(path).actor.body.layers)
            print(f"| {variant} | {path.stat().st_size:,} | {path.stat().st_size / dense:.1%} |")
        latencies(paths[0])


if __name__ == "__main__":
    main()
