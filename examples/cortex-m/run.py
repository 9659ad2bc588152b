"""Build an exported policy for a Cortex-M4, run it on a board in QEMU, and check its actions against Python's."""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from gst_cli import load_policy
from gst_cli.base.errors import InputError
from gst_cli.cli import evaluate
from gst_cli.policy import file, observations
from gst_cli.policy.c import source
from gst_cli.policy.runtime import Policy
from gst_cli.training import scoring

HERE = Path(__file__).resolve().parent
PACKAGES = "gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm"
GCC = "arm-none-eabi-gcc -std=c99 -O2 -ffp-contract=fast -fno-math-errno -Wall -Wextra -pedantic -Werror"
CORTEX_M4 = "-mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16"
LINK = "-nostartfiles --specs=nano.specs -Wl,--gc-sections -lm"
# With -icount shift=0 an instruction takes a nanosecond of the board's time, so a tick at 25 MHz is 40 of them.
QEMU = "qemu-system-arm -M mps2-an386 -display none -serial none -monitor none -nic none -semihosting -icount shift=0"
INSTRUCTIONS_PER_TICK = 40
TOLERANCE = 1e-4
INT8_TOLERANCE = 0.02  # of the mean difference, as a share of the actions' range
INT8_OTHER_CHOICES = 0.1  # the share of discrete actions that may differ


def run(command: list, folder: str) -> str:
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
    if result.returncode:
        sys.exit(f"{command[0]} failed:\n{result.stderr}")
    return result.stdout


def sizes(name: str, folder: str) -> tuple[int, int]:
    """Flash and static RAM."""
    text, data, bss = map(int, run(["arm-none-eabi-size", name], folder).splitlines()[1].split()[:3])
    return text + data, data + bss


def on_the_board(code: Path, inputs: np.ndarray, action_size: int) -> tuple[np.ndarray, dict]:
    """The actions, and what they cost."""
    gcc, own = [*GCC.split(), *CORTEX_M4.split()], [HERE / "main.c", HERE / "board.c", "-T", HERE / "board.ld"]
    with tempfile.TemporaryDirectory() as folder:
        for suffix in (".c", ".h"):
            shutil.copyfile(code.with_suffix(suffix), Path(folder, f"policy{suffix}"))
        inputs.tofile(Path(folder, "observations.bin"))
        run([*gcc, "-c", "policy.c"], folder)
        run([*gcc, "-I.", *own, "policy.o", *LINK.split(), "-o", "firmware.elf"], folder)
        run([*QEMU.split(), "-kernel", "firmware.elf"], folder)
        fields = [("ticks", "<u4"), ("stack_bytes", "<u4"), ("action", "<f4", (action_size,))]
        results = np.fromfile(Path(folder, "results.bin"), fields)
        (flash, ram), (firmware, _) = sizes("policy.o", folder), sizes("firmware.elf", folder)
    return results["action"], {
        "flash_bytes": flash,
        "firmware_bytes": firmware,
        "ram_bytes": ram + int(results["stack_bytes"].max()),
        "instructions_per_action": round(INSTRUCTIONS_PER_TICK * results["ticks"].mean()),
    }


def seen_by(policy: Policy, given: Path | None, count: int) -> np.ndarray:
    """As the task gives them."""
    if given:
        rows = observations.read(given, policy.spaces)[:count]
    else:
        with evaluate.task_for(policy.origin, policy.spaces) as task:
            rows = scoring.observe(policy, task, policy.origin, count)
    rows = rows if policy.spaces.offset is None else rows + policy.spaces.offset
    return rows.reshape(-1, *policy.spaces.observation_shape).astype(source.input_type(policy.spaces))


def check(path: Path, given: Path | None, count: int) -> dict:
    policy, code, header = load_policy(path), path.with_suffix(".c"), path.with_suffix(".h")
    if not (code.is_file() and header.is_file()):
        raise InputError(f"{code} or its header is missing; write them with gst-run command=export format=c")
    inputs, spaces = seen_by(policy, given, count), policy.spaces
    actions, costs = on_the_board(code, inputs, spaces.low.size)
    differences = np.abs(actions - policy(inputs).reshape(len(inputs), -1))
    if not (is_int8 := b"GST_POLICY_INT8 1" in header.read_bytes()):
        agrees = differences.max() <= TOLERANCE
    elif spaces.discrete:
        agrees = (differences > 0).mean() <= INT8_OTHER_CHOICES
    else:
        agrees = differences.mean() <= INT8_TOLERANCE * (spaces.high - spaces.low).mean()
    return {"int8": is_int8, "agrees": bool(agrees), "largest_difference": float(differences.max()), **costs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", help="a run's folder or a policy.gst, with its policy.c and policy.h")
    parser.add_argument("--observations", type=Path, help="a file of them, in place of the task's own")
    parser.add_argument("--count", type=int, default=50, help="of the observations to act on")
    args = parser.parse_args()
    if args.count < 1:
        parser.error("--count must be at least 1")
    if missing := [tool for tool in (GCC.split()[0], QEMU.split()[0]) if not shutil.which(tool)]:
        parser.error(f"{missing[0]} is missing; on Debian: apt-get install {PACKAGES}")
    try:
        result = check(file.locate(args.path), args.observations, args.count)
    except InputError as error:
        parser.error(str(error))
    print(json.dumps(result))
    sys.exit(0 if result["agrees"] else "the board's actions differ from Python's")


if __name__ == "__main__":
    main()
