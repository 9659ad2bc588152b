"""`gst-run -m experiment=NAME`: a paper's table, from its estimated cost to its report."""

from collections.abc import Sequence
from pathlib import Path

from gst_cli.base.errors import RunError
from gst_cli.config import compose
from gst_cli.papers import claims, comparison, cost, jobs, page, records
from gst_cli.report import formats, output
from gst_cli.sweep.plan import Launch, Sweep


def _report(plan: jobs.Plan, directory: Path) -> None:
    experiment = plan.experiment
    runs = [records.take(plan, directory, name) for name in plan.jobs]
    if not (tasks := comparison.compare(experiment, runs)):
        return
    output.write(page.report(experiment, runs, tasks), directory / output.FOLDER)
    print(f"\n{formats.plain(page.table(tasks))}\n")
    for subject, paper, ours, budget, verdict in claims.rows(experiment.name, tasks):
        print(f"{subject}: {verdict}\n  the paper: {paper}\n  ours: {ours}{f' ({budget})' if budget else ''}\n")
    print(formats.printable(str(directory / output.FOLDER)))


def main(composer: compose.Composer, words: Sequence[str], launch: Launch) -> None:
    plan = jobs.plan(composer, words)
    composed = composer.compose(plan.for_hydra, sweep=True)
    directory = compose.output_dir(composed, sweep=True).absolute()
    print(cost.estimate(plan, directory), flush=True)
    if plan.dry_run:
        print(*(records.command((*plan.flags, *job.words)) for job in plan.jobs.values()), sep="\n")
        return
    parsed = composer.tidy([*plan.for_hydra, "hydra.mode=MULTIRUN"])
    try:
        Sweep(composer, parsed, composed, plan.jobs).run(launch)
    except RunError:  # some jobs failed, and the others are worth a report
        _report(plan, directory)
        raise
    _report(plan, directory)
