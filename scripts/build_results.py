"""Write docs/results.md, its plots and the README's headline, from the per-seed figures in results/*/."""

import argparse
import csv
import dataclasses
import functools
import re
import shlex
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from gst_cli.config import compose
from gst_cli.config.schema import Config
from gst_cli.papers import catalogue, claims, comparison, jobs, page, records
from gst_cli.report import formats
from gst_cli.report.curves import CLOCK, Curve
from gst_cli.report.runs import Run

ROOT = Path(__file__).resolve().parents[1]
ORDER = ("modern", "mujoco", "ablation", "td3_mujoco", "conversions", "football", "breakout", "cifar10", "imagenet")
ORDER += ("pulse_sparsity",)
TEXTBOOK = "td3_mujoco"  # tests the claims of `modern` again with another learner, so its rows stay in its own section
IN_README = "mujoco"  # has the longest runs of each task
CURVES = "learning_curves"
# The plots after the curves. The other experiments have too few arms to plot against each other.
MORE_PLOTS = dict.fromkeys(("modern", "mujoco", "td3_mujoco"), ("return_vs_time", "return_vs_stored"))
MORE_PLOTS |= {"conversions": ("return_vs_compression",)}
BENCHMARKED = ("modern", "mujoco")  # whose arms results/speed_arms.csv has timed
# `mujoco` shares its Humanoid with `modern`: the folder of those runs, and the arm that has another name there.
SHARED_FOLDER, MODERN_NAMES = ROOT / "results" / "modern_humanoid", {("humanoid", "narrow"): "narrow_51"}
HEADLINE = re.compile(r"(?<=<!-- from scripts/build_results.py -->\n).*?(?=<!-- end -->)", re.DOTALL)


def config_of(run: Run) -> Config:
    return compose.load(*shlex.split(run.summary["command"])[1:])


def shared(runs: list[Run]) -> Iterator[Run]:
    """Under their names in `mujoco`, whose very jobs they must be."""
    by_name = {run.name: run for run in runs}
    for name, job in jobs.plan(compose.Composer(), ["experiment=mujoco", "env=humanoid"]).jobs.items():
        env, arm, seed = name.split("/")
        run = by_name[f"{env}/{MODERN_NAMES.get((env, arm), arm)}/{seed}"]
        if config_of(run) != job.config:
            sys.exit(f"{run.name} in {SHARED_FOLDER.name} is not the job {name} of mujoco")
        yield dataclasses.replace(run, name=name)


def recorded() -> dict[str, dict[Path, list[Run]]]:
    """By experiment and folder."""
    found = defaultdict(dict)
    for path in sorted(ROOT.glob(f"results/*/{records.SCORES}")):
        runs = records.read(path.parent)
        found[runs[0].summary["experiment"]][path.parent] = runs
    found["mujoco"][SHARED_FOLDER] = list(shared(found["modern"][SHARED_FOLDER]))
    return found


@functools.cache
def step_seconds(env: str, arm: str) -> float | None:
    key = env, MODERN_NAMES.get((env, arm), arm)
    with (ROOT / "results" / "speed_arms.csv").open(newline="") as file:
        rounds = [row for row in csv.DictReader(file) if (row["env"], row["contestant"]) == key]
    return 1 / float(np.median([float(row["steps_per_second"]) for row in rounds])) if rounds else None


def retimed(run: Run) -> Run:
    """On a core of its own: the run's clock also counts the time that it waited for one."""
    if not (cost := step_seconds(*run.name.split("/")[:2])) or CLOCK not in run.curves:
        return run
    steps, config = run.curves[CLOCK].steps, config_of(run)
    clock = Curve(steps, cost * np.maximum(steps - config.warmup_steps, 0))
    return dataclasses.replace(
        run, summary={**run.summary, CLOCK: float(clock.values[-1])}, curves={**run.curves, CLOCK: clock}
    )


def clocks(runs: list[Run]) -> str:
    arms = sorted({tuple(run.name.split("/")[:2]) for run in runs})
    own = ", ".join(f"`{arm}` on {env}" for env, arm in arms if not step_seconds(env, arm))
    text = "Times are the steps after the warm-up at each arm's [speed on one core](benchmarks.md#the-mujoco-arms)."
    return f"{text} On the runs' own clocks instead: {own}." if own else text


def sources(name: str, folders: dict[Path, list[Run]]) -> Iterator[str]:
    for folder, runs in folders.items():
        if runs[0].summary["experiment"] != name:
            yield "Humanoid's runs are those of [the modern recipe](#the-modern-recipe), where `narrow` is `narrow_51`."
            continue
        budgets, commits, processors = (
            ", ".join(sorted({run.summary[key] for run in runs} - {""})) for key in ("budget", "commit", "processor")
        )
        note = f" {path.read_text().strip()}" if (path := folder / "note.md").exists() else ""
        link = f"[{folder.name}](../results/{folder.name}/{records.SCORES})"
        yield f"Seeds and commands: {link}, at the `{budgets}` budget and commit {commits}, on {processors}.{note}"


def build(*, with_plots: bool) -> dict[Path, bytes]:
    made, verdicts, sections, readme = {}, [claims.HEADER], [], (ROOT / "README.md").read_text()
    if not HEADLINE.search(readme):
        sys.exit("README.md has lost the two comments between which its table goes")
    found = recorded()
    for name in sorted(catalogue.names(), key=lambda name: (*ORDER, name).index(name)):
        experiment, runs = catalogue.load(name), [run for runs in found[name].values() for run in runs]
        if len({run.name for run in runs}) < len(runs):
            sys.exit(f"results/ holds a seed of {name} twice")
        tasks = comparison.compare(experiment, list(map(retimed, runs)) if name in BENCHMARKED else runs)
        if name != TEXTBOOK:
            verdicts += claims.rows(name, tasks)
        sections.append(f"## {experiment.title}")
        if not tasks:
            sections.append(f"`experiment={name}` has not been run.")
            continue
        sections += page.paragraphs(experiment, tasks)
        if name == TEXTBOOK:
            own = [claims.HEADER, *claims.rows(name, tasks)]
            sections += ["The paper's claims, under this learner:", formats.markdown(own)]
        if name in BENCHMARKED:
            sections.append(clocks(runs))
        shown = {plot: page.plots_of(experiment)[plot] for plot in (CURVES, *MORE_PLOTS.get(name, ()))}
        images = page.draw(tasks, shown) if with_plots else {}
        paths = {plot: f"plots/{name}_{plot}.png" for plot in shown}
        for plot, path in paths.items():
            sections.append(f"![{plot.replace('_', ' ')}]({path})")
            if with_plots:
                made[ROOT / "docs" / path] = images[f"{plot}.png"]
        sections += sources(name, found[name])
        if name == IN_README and (target := page.target_table(tasks)):
            headline = f"{formats.markdown(target)}\n\n![learning curves](docs/{paths[CURVES]})\n"
            readme = HEADLINE.sub(headline.replace("\\", r"\\"), readme)
    opening = [
        "# Results",
        "`scripts/build_results.py` writes this page from the per-seed figures of the [experiments](experiments.md). "
        "An *arm* is one of the methods that a table compares, and `desk` is the budget that fits one computer; the "
        "[glossary](glossary.md) has the other terms. Unless a section says otherwise, times are on the runs' own "
        "clocks. They shared their machines, which differ, so for paired timings read the [benchmarks](benchmarks.md).",
        "## The papers' claims",
        formats.markdown(verdicts),
        (ROOT / "results" / "note.md").read_text().strip(),
        page.RULES,
    ]
    text = "\n\n".join([*opening, *sections]) + "\n"
    return made | {ROOT / "docs" / "results.md": text.encode(), ROOT / "README.md": readme.encode()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if the text is out of date")
    check = parser.parse_args().check
    for path, data in build(with_plots=not check).items():
        if not check:
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(data)
        elif path.read_bytes() != data:
            sys.exit(f"{path.name} is out of date; run scripts/build_results.py")


if __name__ == "__main__":
    main()
