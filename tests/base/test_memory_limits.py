import sys
from pathlib import Path

import pytest

from gst_cli.base import machine
from gst_cli.base.errors import InputError
from gst_cli.config import checks, compose
from harness import gst_run, small


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these limits")
@pytest.mark.parametrize(
    ("limit", "words", "named"),
    [
        ("-v", ["algo.hidden_sizes=[2560,2560]", "workers=400"], "workers=400"),
        ("-d", ["algo.buffer_size=4e8"], "buffer_size"),
    ],
)
def test_run_that_cannot_fit_under_ulimit_is_refused(tmp_path, limit, words, named):
    shell = "bash", "-c", f'ulimit {limit} 10000000 && exec "$@"', "-"
    result = gst_run(*small("gst=dense", *words), cwd=tmp_path, through=shell)
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)
    assert named in result.stderr
    assert not list(tmp_path.iterdir())


def test_workers_copies_are_counted(monkeypatch):
    """Such a worker has been measured to take 66 MB."""
    monkeypatch.setattr(machine, "memory_limit", lambda: 400 * 66e6)
    with pytest.raises(InputError, match="workers=400"):
        checks.check_feasible(compose.load("env=pendulum", "gst=dense", "algo.hidden_sizes=[2560,2560]", "workers=400"))


@pytest.mark.parametrize(
    "files",
    [
        {
            "/proc/self/cgroup": "0::/job/step\n",
            "/sys/fs/cgroup/job/step/memory.max": "max\n",
            "/sys/fs/cgroup/job/memory.max": "1600000000\n",
        },
        {
            "/proc/self/cgroup": "3:cpu:/\n4:memory:/job\n",
            "/sys/fs/cgroup/memory/job/memory.limit_in_bytes": "1600000000\n",
        },
    ],
)
def test_run_that_cannot_fit_in_its_control_group_is_refused(tmp_path, monkeypatch, files):
    fitting, too_large = (compose.load("env=humanoid", f"algo.buffer_size={rows}") for rows in (500_000, 1_000_000))
    for name, text in files.items():
        (tmp_path / name[1:]).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name[1:]).write_text(text)
    monkeypatch.setattr(
        machine, "Path", lambda name: Path(f"{tmp_path}{name}" if name[:5] in ("/proc", "/sys/") else name)
    )
    checks.check_feasible(fitting)  # a row has 1,473 bytes
    with pytest.raises(InputError, match=r"algo\.buffer_size=1000000 needs 1\.5 GB of memory, but there is 1\.0 GB"):
        checks.check_feasible(too_large)
