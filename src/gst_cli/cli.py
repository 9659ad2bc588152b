"""The `gst-run` command. It checks everything it can before Hydra makes a folder or PyTorch is imported."""

import argparse
import os
import sys
from pathlib import Path
from typing import NoReturn

import hydra
from hydra._internal.utils import get_args_parser
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from gst_cli import __version__
from gst_cli.config import checks, compose, overrides
from gst_cli.errors import InputError, Interrupted, RunError
from gst_cli.training import folder


@hydra.main(config_path=str(compose.CONF_DIR), config_name="config", version_base=compose.HYDRA_VERSION)
def _job(composed: DictConfig) -> float:
    from gst_cli.training.run import train

    return train(compose.to_config(composed), Path(HydraConfig.get().runtime.output_dir))


def _refuse(message: str) -> NoReturn:
    raise InputError(f"{message}; gst-run --help lists what works")


def _prepare_training(args: argparse.Namespace) -> list[str]:
    """Check every job and claim the output folder. Gives the overrides for Hydra."""
    composer = compose.Composer(args.config_name or "config", args.config_dir)
    parsed = composer.tidy(args.overrides)
    words = [str(override.input_line) for override in parsed]
    sweep = args.multirun or "hydra.mode=MULTIRUN" in words
    composed = composer.compose(words, sweep=sweep)
    if args.cfg or args.info:
        return words
    sweep = sweep or composed.hydra.mode == RunMode.MULTIRUN
    directory = compose.output_dir(composed, sweep=sweep)
    for config in composer.jobs(parsed, composed) if sweep else [compose.to_config(composed)]:
        checks.check_feasible(config)
    folder.claim(directory, sweep=sweep)
    # The name may hold the time, so Hydra is given the very folder that was claimed.
    return [*words, str(overrides.parse(f"hydra.{'sweep' if sweep else 'run'}.dir={directory}").input_line)]


def _dispatch(argv: list[str]) -> None:
    parser = get_args_parser()
    parser.error = _refuse  # type: ignore[method-assign]
    if "--version" in argv:
        print(f"gst-run {__version__}")
        return
    args = parser.parse_intermixed_args(argv)
    if args.config_path is not None:
        raise InputError("--config-path would hide the built-in config; add your folder with --config-dir")
    compose.register_resolvers()
    if not (args.help or args.hydra_help or args.shell_completion):
        argv = [*_prepare_training(args), *(word for word in argv if word not in args.overrides)]
    sys.argv[1:] = argv
    os.environ["HYDRA_FULL_ERROR"] = "1"  # or Hydra would catch a job's error and exit by itself
    _job()


def main() -> None:
    try:
        _dispatch(sys.argv[1:])
    except (InputError, RunError) as error:
        print(f"gst-run: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except Interrupted as interruption:
        sys.exit(128 + interruption.signal)
    except KeyboardInterrupt:
        sys.exit(130)
