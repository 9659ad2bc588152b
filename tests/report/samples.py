"""Made-up runs, with the files of real ones."""

import dataclasses
import functools
import json

import yaml

from gst_cli.config import compose
from gst_cli.report import results
from gst_cli.runs.checkpoint import documents

DENSE = {"gst.method": "dense"}
HEADER = "step,episode_return,eval_return,compression_ratio,format_version\n"


@functools.cache
def _config(words):
    return json.dumps(dataclasses.asdict(compose.load(*words)))


def config(changes=None, words=()):
    values = json.loads(_config(tuple(words)))
    for key, value in (changes or {}).items():
        *sections, name = key.split(".")
        functools.reduce(dict.__getitem__, sections, values)[name] = value
    return values


def write_run(directory, changes=None, *, words=(), seed=0, score=100.0, values=None, **summary):
    values = (values or config(changes, words)) | {"seed": seed}
    (directory / "checkpoint").mkdir(parents=True)
    (directory / ".hydra").mkdir()
    documents.write(directory / "checkpoint/config.json", values)
    (directory / ".hydra/config.yaml").write_text(yaml.safe_dump(values))
    (directory / "metrics.csv").write_text(f"{HEADER}0,nan,nan,0.5,1\n10,{seed},nan,0.5,1\n20,{score},{score},0.7,1\n")
    figures = {"final_return": score, "compression_avg": 0.6, "sync_bytes": 2_500_000, "wall_seconds": 90.0}
    figures["parameters_dense"] = 30_000
    whole = {"format_version": 1, "status": "finished", "error": None, "steps": values["steps"], **figures, **summary}
    (directory / "summary.json").write_text(json.dumps(whole))
    return directory


def write_group(root, changes=None, scores=(100.0,), **options):
    for seed, score in enumerate(scores):
        write_run(root / str(len(list(root.iterdir()))), changes, seed=seed, score=score, **options)


def by_label(root, **options):
    return {result.group.label: result for result in results.analyse(root, **options).results}
