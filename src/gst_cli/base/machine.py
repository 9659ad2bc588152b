"""What this machine has, and how the process is set up to use it."""

import atexit
import contextlib
import ctypes
import functools
import gc
import math
import os
import platform
import subprocess
from pathlib import Path

import psutil

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
_LATE_BYTES = 400e6  # mapped for the compiled kernels, the plots and a checkpoint
_USUAL_THRESHOLD = gc.get_threshold()[0]


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def memory_limit() -> int:
    """Physical memory, or less if a container or a batch job's control group says so."""
    limits = [psutil.virtual_memory().total]
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            for folder in (Path(group), *Path(group).parents):
                name = "memory.limit_in_bytes" if controllers else "memory.max"
                with contextlib.suppress(OSError, ValueError):
                    limits.append(int(Path(f"/sys/fs/cgroup/{controllers}/{folder}/{name}").read_text()))
    return min(limits)


def room_under_ulimit() -> float:
    """The address space that `ulimit -v` and `ulimit -d` leave for a run's arrays, once its libraries are loaded."""
    if not hasattr(psutil, "RLIMIT_AS"):
        return math.inf
    process, kinds = psutil.Process(), {"vms": psutil.RLIMIT_AS, "data": psutil.RLIMIT_DATA}
    limits = {name: limit for name, kind in kinds.items() if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY}
    if not limits:
        return math.inf
    try:
        import torch  # noqa: F401 (its builds map from 0.5 to 5 GB)
    except (ImportError, OSError, MemoryError):
        return 0
    return max(min(limit - getattr(process.memory_info(), name) for name, limit in limits.items()) - _LATE_BYTES, 0)


def processor() -> str:
    """With its widest x86 vectors, since virtual machines give one name to processors that differ in speed and bits."""
    with contextlib.suppress(OSError, KeyError):
        pairs = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
        facts = {key.strip(): value.strip() for key, _, value in pairs}
        flags = facts.get("flags", "").split()
        return facts["model name"] + (" (AVX-512)" if "avx512f" in flags else " (AVX2)" if "avx2" in flags else "")
    return platform.processor() or platform.machine()


@functools.cache
def commit() -> str | None:
    """Of the checkout that this code runs from, if it does; marked if the code or its config has been edited."""
    root = Path(__file__).resolve().parents[3]

    def git(*words: str) -> str:
        return subprocess.check_output(
            ["git", "--no-optional-locks", *words], cwd=root, stderr=subprocess.DEVNULL, text=True
        )

    if (root / ".git").exists() and (root / "src" / "gst_cli").is_dir():
        with contextlib.suppress(OSError, subprocess.CalledProcessError):
            return git("rev-parse", "--short", "HEAD").strip() + "-edited" * bool(
                git("status", "--short", "src", "conf")
            )
    return None


def collect_garbage_seldom() -> None:
    """The imports make a million lasting objects. Searching them for cycles, also at exit, would take a second."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def collect_garbage_as_usual() -> None:
    """For training, where a cycle may hold large tensors."""
    gc.set_threshold(_USUAL_THRESHOLD)


def use_threads(threads: int) -> None:
    import numba
    import torch

    if threads > 1:
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    torch.set_num_threads(threads)


def repeat_bits_on(device: str) -> None:
    """A GPU's libraries choose their kernels by timing, and add in any order, unless told not to. Before any work."""
    if device != "cpu":
        import torch

        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = True, False
        torch.use_deterministic_algorithms(True, warn_only=True)


def keep_freed_memory(*, for_images: bool = False) -> None:
    """Stop glibc from returning each update's activations to the system, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30 if for_images else 64 << 20)
