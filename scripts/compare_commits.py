"""Check that a change keeps every algorithm's bits and speed: python scripts/compare_commits.py OTHER_CHECKOUT.

Each run is made by both checkouts. It is also begun by the other and finished by this one, which tests its checkpoints.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))
_PRUNING = "gst.prune.start_step=120 gst.prune.end_step=300 gst.prune.every_steps=20 gst.prune.schedule=cubic"
_OFF_POLICY = f"algo.warmup_steps=100 algo.buffer_size=5000 env.max_episode_steps=50 {_PRUNING}"
_LINK = "workers=2 sync.blocking=false sync.link.latency_ms=12 sync.link.loss=0.2 sync.link.reordering=0.3"
RUNS = {
    "td3": (600, f"env=humanoid algo=td3 gst.prune.regrow=0.05 {_OFF_POLICY}"),
    "td3 classic": (600, f"env=halfcheetah recipe=classic gst.s_shift=0.2 {_OFF_POLICY}"),
    "sac, lossy link": (600, f"env=hopper algo=sac sync=topk {_LINK} {_OFF_POLICY}"),
    "a2c": (12_000, f"env=cartpole algo=a2c sync=none {_PRUNING}"),
    "a2c on pixels": (800, f"env=breakout env.max_episode_steps=50 {_PRUNING}"),
    "ppo": (4200, f"env=pendulum algo=ppo algo.rollout_steps=64 {_PRUNING}"),
    "supervised": (10, "env=cifar10 algo.batch_size=16 {images}"),
    "grpo": (10, "env=arithmetic algo.model={model} algo.learning_rate=1e-3"),
}
_IN_ONE_PROCESS = """
import json, sys
from gst_cli import cli
for sys.argv[1:] in json.load(sys.stdin):
    cli.main()
"""


def run_all(checkout: Path, commands: list[list[str]]) -> None:
    environment = os.environ | {"PYTHONPATH": str(checkout.resolve() / "src")}
    command = [sys.executable, "-P", "-c", _IN_ONE_PROCESS]
    subprocess.run(command, input=json.dumps(commands), env=environment, text=True, check=True, stdout=subprocess.PIPE)


def main() -> None:
    import harness
    import tiny_model

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    other = parser.parse_args().other
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        places = {"images": harness.shaded_images(root / "images"), "model": tiny_model.save(root / "model")}

        def fresh(side: str, share: float = 1) -> list[list[str]]:
            where = f"eval.episodes=2 hydra.run.dir={root}/{side}"
            return [
                f"{words.format(**places)} steps={int(steps * share)} {where}{number}".split()
                for number, (steps, words) in enumerate(RUNS.values())
            ]

        rest = [[f"resume={root}/both{n}", f"steps={steps}"] for n, (steps, _) in enumerate(RUNS.values())]
        run_all(other, [*fresh("both", 0.51), *fresh("other")])
        run_all(ROOT, [*rest, *fresh("this")])
        print(f"{'run':<18}{'weights':<12}{'resumed':<12}steps/s: other, this")
        verdicts = []
        for number, run in enumerate(RUNS):
            theirs, ours, both = (harness.summary(root / f"{side}{number}") for side in ("other", "this", "both"))
            same = [all(own[key] == theirs[key] for key in ("weights_sha256", "sync_bytes")) for own in (ours, both)]
            cells = "".join(f"{'same' if is_same else 'DIFFER':<12}" for is_same in same)
            print(f"{run:<18}{cells}{theirs['steps_per_second']:,.1f}, {ours['steps_per_second']:,.1f}")
            verdicts += same
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
