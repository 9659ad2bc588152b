"""The `gst-run` command. It checks everything it can before Hydra makes a folder or PyTorch is imported."""

import argparse
import functools
import importlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from gst_cli import __version__
from gst_cli.base import machine
from gst_cli.base.errors import InputError, Interrupted, RunError, suggest
from gst_cli.base.signals import StopRequest
from gst_cli.config import checks, compose, loader, overrides
from gst_cli.papers import catalogue
from gst_cli.runs import folder, resuming
from gst_cli.sweep import trial
from gst_cli.sweep.plan import Launch, Sweep, with_source

_COMMANDS = {"eval": "evaluate", **{name: name for name in ("export", "inspect", "report", "publish", "pull")}}


def _run(_: DictConfig) -> float:
    directory = Path(HydraConfig.get().runtime.output_dir)
    with folder.lock(directory), StopRequest() as stop:
        from gst_cli.training import run

        try:
            return run.train(resuming.saved_config(directory), directory, stop)
        except (InputError, RunError) as error:
            _fail(error)  # here, or Hydra would add a line of its own


def _hand_to_hydra(flags: list[str], task: Callable[[DictConfig], float], words: list[str]) -> None:
    @hydra.main(config_path=str(compose.CONF_DIR), config_name="config", version_base=compose.HYDRA_VERSION)
    def job(composed: DictConfig) -> float:
        return task(composed)

    sys.argv[1:] = [*words, *flags]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # or Hydra would catch a job's error and exit by itself
    with loader.used_by_hydra():
        job()


def _fail(error: Exception) -> NoReturn:
    print(f"gst-run: {error}", file=sys.stderr)
    sys.exit(2 if isinstance(error, InputError) else 1)


def _refuse(message: str) -> NoReturn:
    raise InputError(f"{message}; gst-run --help lists what works")


def _sweep(sweep: Sweep, launch: Launch) -> None:
    """A search for a front has no best trial to name, so it ends with a report, even if some trials failed."""
    try:
        sweep.run(launch)
    finally:
        if sweep.has_front:
            importlib.import_module("gst_cli.cli.report").main([f"path={sweep.directory}"])


def _train(args: argparse.Namespace, launch: Launch) -> None:
    """Check every job and claim the output folder before Hydra is let in."""
    composer = compose.Composer(args.config_name or "config", args.config_dir)
    if catalogue.is_chosen(args.overrides, args.config_dir):
        if args.cfg or args.info:
            raise InputError("an experiment has many configs; dry_run=true lists each job's command")
        importlib.import_module("gst_cli.cli.experiment").main(composer, args.overrides, launch)
        return
    parsed = composer.with_algorithm(composer.tidy(args.overrides))
    words = [str(override.input_line) for override in parsed]
    sweep = args.multirun or "hydra.mode=MULTIRUN" in words
    composed = composer.compose(words, sweep=sweep)
    if args.cfg or args.info:
        launch(_run, words)
    elif sweep or composed.hydra.mode == RunMode.MULTIRUN:
        _sweep(Sweep(composer, parsed, composed), launch)
    else:
        config, directory = compose.to_config(composed), compose.output_dir(composed, sweep=False)
        trial.require_one_seed(config)
        config = checks.check_feasible(config)
        folder.claim(directory, with_source(config))
        # The name may hold the time, so Hydra is given the very folder that was claimed.
        launch(_run, [*words, str(overrides.parse(f"hydra.run.dir={directory}").input_line)])


def _take_command(args: argparse.Namespace) -> str | None:
    """Remove `command=` from the overrides. Gives the module of this package that is to run, or None to train."""
    chosen = [word for word in args.overrides if word.startswith("command=")]
    args.overrides = [word for word in args.overrides if word not in chosen]
    name = chosen[-1].partition("=")[2].lower() if chosen else "train"
    if name in _COMMANDS:
        return _COMMANDS[name]
    if name != "train":
        raise InputError(f"{chosen[-1]} is not known; {suggest(name, ['train', *_COMMANDS])}")
    return "resume" if any(word.startswith("resume=") for word in args.overrides) else None


def _dispatch(argv: list[str]) -> None:
    parser = loader.argument_parser()
    parser.error = _refuse  # type: ignore[method-assign]
    if "--version" in argv:
        print(f"gst-run {__version__}")
        return
    args = parser.parse_intermixed_args(argv)
    if args.config_path is not None:
        raise InputError("--config-path would hide the built-in config; add your folder with --config-dir")
    compose.register_resolvers()
    flags = [word for word in argv if word not in args.overrides]
    command = _take_command(args)
    launch = functools.partial(_hand_to_hydra, flags)
    if args.help or args.hydra_help or args.shell_completion:
        launch(_run, [] if command or catalogue.is_chosen(args.overrides, args.config_dir) else args.overrides)
    elif command and flags:
        raise InputError(f"{flags[0]} is only for starting a run or a sweep")
    elif command:
        importlib.import_module(f"gst_cli.cli.{command}").main(args.overrides)
    else:
        _train(args, launch)


def main(command: Callable[[list[str]], None] = _dispatch) -> None:
    machine.collect_garbage_seldom()
    try:
        command(sys.argv[1:])
    except (InputError, RunError, OSError) as error:
        _fail(error)
    except MemoryError as error:
        _fail(RunError(f"out of memory: {error}"))
    except Interrupted as interruption:
        sys.exit(128 + interruption.signal)
    except KeyboardInterrupt:
        sys.exit(130)
