"""A run's folder: the names in it, and the guard against overwriting another run."""

from pathlib import Path

from gst_cli.errors import InputError

HYDRA = ".hydra"
METRICS = "metrics.csv"
TENSORBOARD = "tensorboard"
CURVES = "curves.png"
SUMMARY = "summary.json"
_SWEEP = "multirun.yaml"


def claim(directory: Path, *, sweep: bool) -> None:
    """Make the folder ours. Of two processes that try at once, one is refused."""
    key = f"hydra.{'sweep' if sweep else 'run'}.dir"
    taken = InputError(f"{directory} already holds a run; choose another {key}")
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{key}={directory} cannot be made: {error.strerror}") from error
    names = (HYDRA, METRICS, TENSORBOARD, CURVES, SUMMARY, _SWEEP)
    try:
        if any((directory / name).exists() for name in names) or (sweep and any(directory.glob(f"*/{HYDRA}"))):
            raise taken
        if sweep:
            (directory / _SWEEP).touch(exist_ok=False)
        else:
            (directory / HYDRA).mkdir()
    except FileExistsError:
        raise taken from None
    except OSError as error:
        raise InputError(f"{key}={directory} cannot be written: {error.strerror}") from error
