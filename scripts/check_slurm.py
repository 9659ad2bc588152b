"""Break sweeps on a real one-node Slurm in each way that a cluster does, and compare them with an unbroken run.

    sudo .venv/bin/python scripts/check_slurm.py [CASE ...]

It needs Debian and root, and installs nothing: the packages are unpacked into a temporary folder and laid over /usr
in namespaces of their own. Those have no network but loopback, and every process in them ends with this script.
"""

import argparse
import csv
import getpass
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

PACKAGES = ("slurmctld", "slurmd", "slurm-client", "munge", "iproute2")
UNSHARE = ("unshare", "--net", "--mount", "--pid", "--mount-proc", "--kill-child")
# Slurm resolves names with AI_ADDRCONFIG, under which 127.0.0.1 alone does not count as an address.
# The shell stays as process 1, to collect the processes that Slurm orphans.
ENTER = """
mount -t overlay overlay -o lowerdir="$PWD/packages/usr:/usr" /usr
ip link set lo up
ip address add 127.0.0.2/8 dev lo
"$@"
exit
"""
CONFIG = """
ClusterName=check
SlurmctldHost={host}(127.0.0.1)
SlurmUser={user}
AuthInfo=socket={place}/munge.socket,cred_expire=5
StateSaveLocation={place}/state
SlurmdSpoolDir={place}/spool
SlurmctldPidFile={place}/slurmctld.pid
SlurmdPidFile={place}/slurmd.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=2
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=plain Nodes=ALL Default=YES
PartitionName=graceful Nodes=ALL GraceTime=60
PartitionName=urgent Nodes=ALL PriorityTier=2
"""
TASK = '''
import pathlib, time
import gymnasium
from gymnasium.envs.classic_control import PendulumEnv

class Sleepy(PendulumEnv):
    """Slow for as long as there is a file named hold, with the same numbers either way."""

    def step(self, action):
        if pathlib.Path("hold").exists():
            time.sleep(0.5)
        return super().step(action)

gymnasium.register("Sleepy-v0", Sleepy, max_episode_steps=7)
'''
WARMUP_STEPS = 8
SETTINGS = (
    f"env=gym env.id=sleepy:Sleepy-v0 algo=td3 steps=400 algo.warmup_steps={WARMUP_STEPS} algo.hidden_sizes=[32,32] "
    "algo.batch_size=8 gst.prune.every_steps=20 log.every_steps=2 eval.episodes=1"
)
GST_RUN = (sys.executable, "-m", "gst_cli")
HOLD = Path("hold")
PATIENCE_SECONDS = 180


class Failure(Exception):
    pass


def expect(condition: object, complaint: str) -> None:
    if not condition:
        raise Failure(complaint)


def wait_for(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        expect(time.monotonic() < deadline, f"waited {PATIENCE_SECONDS} s for {what}")
        time.sleep(0.5)


def ask(*command: str) -> str:
    return subprocess.check_output(command, text=True).strip()


def active_jobs() -> list[str]:
    return ask("squeue", "--noheader", "--states=RUNNING,COMPLETING", "--format=%i").split()


def text_of(path: Path) -> str:
    return path.read_text() if path.exists() else ""


def summary(run: Path) -> dict:
    return json.loads(text_of(run / "summary.json") or "{}")


class Sweep:
    """Its last job, of seed 0, is the one to break. Slurm gives that one the id of the whole array."""

    def __init__(self, name: str, *words: str, jobs: int = 1) -> None:
        self.folder, self.last, self._log = Path(name), Path(name, str(jobs - 1)), Path(f"{name}.log")
        self._words = ["-m", *SETTINGS.split(), "hydra/launcher=submitit_slurm", f"hydra.sweep.dir={name}", *words]
        self._words.append(f"seed={','.join(map(str, reversed(range(jobs))))}")
        HOLD.touch()
        self.start()
        wait_for(self._has_learnt, "the job to train")
        self.job = max(active_jobs())

    def start(self) -> None:
        with self._log.open("a") as log:
            self.process = subprocess.Popen([*GST_RUN, *self._words], stdout=log, stderr=log)

    def _has_learnt(self) -> bool:
        expect(self.process.poll() is None, f"the sweep ended early:\n{text_of(self._log)}")
        rows = list(csv.DictReader(text_of(self.last / "metrics.csv").splitlines()))
        return bool(rows) and int(rows[-1]["step"]) > 2 * WARMUP_STEPS

    def await_saving(self) -> None:
        wait_for(lambda: summary(self.last), "the job to save")
        saved = summary(self.last)
        expect(saved["status"] == "interrupted", f"the job did not stop in order: {saved}")
        self.saved_step = saved["steps"]
        wait_for(lambda: self.job not in active_jobs(), "the job to give up its place")
        HOLD.unlink()

    def await_end(self, status: int) -> None:
        wait_for(lambda: self.process.poll() is not None, "the sweep to end")
        expect(self.process.returncode == status, f"the sweep gave {self.process.returncode}:\n{text_of(self._log)}")

    def resumed_steps(self) -> list[int]:
        return [int(step) for step in re.findall(r"resuming from step (\d+)", text_of(self.last / "job.log"))]


def time_limit(name: str) -> Sweep:
    sweep = Sweep(name, "hydra.launcher.timeout_min=2", "hydra.launcher.signal_delay_s=30")
    sweep.await_saving()
    return sweep


def pre_emption(name: str, partition: str = "plain") -> Sweep:
    sweep = Sweep(name, f"hydra.launcher.partition={partition}")
    ask("sbatch", "--partition=urgent", "--cpus-per-task=2", "--output=/dev/null", "--wrap=true")
    sweep.await_saving()
    return sweep


def pre_emption_with_grace(name: str) -> Sweep:
    return pre_emption(name, "graceful")


def requeue(name: str) -> Sweep:
    sweep = Sweep(name)
    ask("scontrol", "requeue", sweep.job)
    sweep.await_saving()
    return sweep


def cancel(name: str) -> Sweep:
    """The job stays cancelled, the sweep sees its other job out, and the same command finishes it."""
    sweep = Sweep(name, jobs=2)
    ask("scancel", sweep.job)
    sweep.await_saving()
    sweep.await_end(1)
    statuses = [summary(sweep.folder / number).get("status") for number in "01"]
    expect(statuses == ["finished", "interrupted"], f"the jobs were left as {statuses}")
    sweep.start()
    return sweep


CASES = {case.__name__: case for case in (time_limit, pre_emption, pre_emption_with_grace, requeue, cancel)}


def start_slurm() -> None:
    place = Path.cwd()
    host = socket.gethostname().partition(".")[0]
    Path("slurm.conf").write_text(CONFIG.format(host=host, user=getpass.getuser(), place=place))
    os.environ["SLURM_CONF"] = str(place / "slurm.conf")
    for name in ("state", "spool"):
        Path(name).mkdir()
    ask("mungekey", "--keyfile=munge.key")
    files = [f"--{kind}-file={place}/munge.{kind}" for kind in ("key", "pid", "seed", "log")]
    ask("munged", "--force", f"--socket={place}/munge.socket", *files)
    for daemon in ("slurmctld", "slurmd"):
        with Path(f"{daemon}.log").open("w") as log:
            subprocess.Popen([daemon, "-D"], stdout=log, stderr=log)
    states = ["sinfo", "--noheader", "--format=%t"]
    wait_for(lambda: subprocess.run(states, capture_output=True, text=True).stdout.strip() == "idle", "the node")


def check(names: list[str]) -> None:
    start_slurm()
    Path("sleepy.py").write_text(TASK)
    ask(*GST_RUN, *SETTINGS.split(), "hydra.run.dir=unbroken")
    unbroken = summary(Path("unbroken"))["weights_sha256"]
    print(f"{ask('sinfo', '--version')}; an unbroken run ends with {unbroken[:12]}", flush=True)
    for name in names:
        sweep = CASES[name](name)
        sweep.await_end(0)
        resumed, weights = sweep.resumed_steps(), summary(sweep.last)["weights_sha256"]
        print(f"{name}: saved at step {sweep.saved_step}, resumed at {resumed}, ended with {weights[:12]}", flush=True)
        expect(resumed == [sweep.saved_step], "it did not go on from where it was stopped")
        expect(weights == unbroken, "those are not the unbroken run's weights")


def unpack(place: Path) -> None:
    """Whichever of the packages and their dependencies this system lacks."""
    archives, root = place / "archives", place / "packages"
    for folder in (archives / "partial", root / "usr"):
        folder.mkdir(parents=True)
    options = ["-qq", "--download-only", "--no-install-recommends", "-o", f"Dir::Cache::archives={archives}"]
    ask("apt-get", "install", *options, *PACKAGES)
    for archive in archives.glob("*.deb"):
        ask("dpkg-deb", "--extract", str(archive), str(root))
    for name in ("bin", "sbin", "lib"):  # as on a system with a merged /usr
        if (root / name).exists():
            shutil.copytree(root / name, root / "usr" / name, symlinks=True, dirs_exist_ok=True)
    for program in list(root.glob("usr/sbin/*-wlm")):  # as update-alternatives would
        program.with_name(program.name.removesuffix("-wlm")).symlink_to(program.name)


def main() -> int | str:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=f"of {', '.join(CASES)}; by default all")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"{', '.join(unknown)} is no case; choose from {', '.join(CASES)}")
    if args.inside:
        try:
            check(args.cases)
        except Failure as failure:
            return str(failure)
        return 0
    if os.geteuid() or not shutil.which("apt-get"):
        return "this needs root on Debian"
    place = Path(tempfile.mkdtemp(prefix="slurm-"))
    place.chmod(0o755)  # for apt's own user, and munged wants it of its socket's folder
    unpack(place)
    again = [sys.executable, str(Path(__file__).resolve()), "--inside", *args.cases]
    if subprocess.call([*UNSHARE, "sh", "-ec", ENTER, "sh", *again], cwd=place):
        return f"the check failed; its logs and runs are in {place}"
    shutil.rmtree(place)
    return 0


if __name__ == "__main__":
    sys.exit(main())
