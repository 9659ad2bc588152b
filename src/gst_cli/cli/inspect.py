"""`gst-run command=inspect path=…`: what a run, a policy, a patch or a store holds and costs."""

import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic.dataclasses import dataclass

from gst_cli.base import bucket, files
from gst_cli.base.errors import InputError, notify
from gst_cli.base.fields import one_of
from gst_cli.config import checks, options
from gst_cli.nets import catalogue
from gst_cli.policy import costs, file, patterns
from gst_cli.policy.runtime import Policy
from gst_cli.runs import folder

_WAYS = {"tied_and_pruned": "tied and pruned", "as_run": "as run", "dense": "dense"}
_ACTION_COLUMNS = (
    *("layer", "kind", "shape", "structure", "stored values", "dense", "bytes", "dense"),
    *("multiply-adds: in C", "tied and pruned", "dense"),
)


@dataclass(frozen=True)
class _Settings:
    format: Annotated[str, one_of("text", "json")] = "text"


def _table(titles: Sequence[str], rows: Sequence[Sequence[Any]], texts: int) -> Iterator[str]:
    """The first `texts` columns are words. The others are numbers, and get a row of totals."""
    totals = ["total", *[""] * (texts - 1), *map(sum, list(zip(*rows, strict=True))[texts:])]
    lines = [titles, *([*row[:texts], *(f"{n:,.0f}" if n else "" for n in row[texts:])] for row in (*rows, totals))]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (f"{cell:{'<' if n < texts else '>'}{widths[n]}}" for n, cell in enumerate(line))
        yield "  ".join(cells).rstrip()


def _update_table(layers: Mapping[str, Mapping[str, Mapping[str, float]]]) -> Iterator[str]:
    ways = [way for way in _WAYS if way in next(iter(layers.values()))]
    first, *others = (_WAYS[way] for way in ways)
    rows = [
        [
            name,
            *(layer[way]["multiply_adds"] for way in ways),
            *(layer[way]["weight_bytes_read"] + layer[way]["weight_bytes_written"] for way in ways),
        ]
        for name, layer in layers.items()
    ]
    return _table(["layer", f"multiply-adds: {first}", *others, f"weight bytes moved: {first}", *others], rows, 1)


def _run_update(directory: Path) -> dict[str, Any] | None:
    """A summary is there only once the run has stopped, and one of an earlier release has no layers."""
    layers: Any = folder.read_summary(directory).get("per_update_by_layer")
    try:
        list(_update_table(layers))
    except (AttributeError, LookupError, TypeError, ValueError, StopIteration):
        notify(f"{directory / folder.SUMMARY} gives no update by layer, so the update shown is of the policy alone")
        return None
    return layers


def policy_sheet(policy: Policy, file_bytes: int, run: Path | None = None) -> dict[str, Any]:
    of_run = _run_update(run) if run else None
    return {
        "env_id": policy.origin.env_id,
        "trained_steps": policy.origin.step,
        "kind": f"{policy.head}_{catalogue.name_of(policy.architecture.network)}",
        "observation_shape": policy.spaces.observation_shape,
        "action_shape": policy.spaces.low.shape,
        "dtype": policy.precision,
        "file_bytes": file_bytes,
        "layers": [dataclasses.asdict(row) for row in costs.rows(policy)],
        "update_of": "run" if of_run else "one_example",
        "per_update_by_layer": of_run or costs.update_by_layer(policy),
        "in_c": costs.in_c(policy),
    }


def as_text(sheet: dict[str, Any], policy: Policy) -> Iterator[str]:
    spaces = policy.spaces
    is_one_choice = spaces.discrete and not spaces.choices
    actions = f"one of {spaces.action_size} choices" if is_one_choice else f"actions of shape {list(spaces.low.shape)}"
    yield f"{sheet['env_id']} at step {sheet['trained_steps']:,}: {sheet['kind']}, {sheet['file_bytes']:,} bytes"
    yield f"From observations of shape {list(spaces.observation_shape)} to {actions}, with {sheet['dtype']} weights"
    yield "\nOne action"
    yield from _table(_ACTION_COLUMNS, [list(row.values()) for row in sheet["layers"]], 4)
    scope = "of all the run's networks" if sheet["update_of"] == "run" else "of this network alone, on one example"
    yield f"\nOne update, {scope}"
    yield from _update_table(sheet["per_update_by_layer"])
    yield "\nOn a device (command=export format=c)"
    for dtype, needs in sheet["in_c"].items():
        yield f"{dtype}: about {needs['flash_bytes']:,} bytes of flash and {needs['ram_bytes']:,} of RAM"
    yield f"\nPatterns, outputs by inputs: '{patterns.SHADES}' goes from none kept to all. Equal letters share a value."
    for name, matrix in policy.matrices.items():
        yield from patterns.as_text(name, matrix)


def _plot_path(name: object) -> Path:
    if (path := files.home_path(name)).suffix.lower() != ".png" or not path.parent.is_dir():
        raise InputError(f"plot={name} must be a file that ends in .png, in a folder that exists")
    files.require_ours(path, patterns.is_our_png, "move it away, or give plot another name")
    return path


def _patch_or_store(address: str) -> list[str] | None:
    """A run's folder that is also its store counts as a run."""
    path = files.home_path(address)
    if path.suffix != ".gst" if path.is_file() else bucket.is_store(address) and not (path / file.FILE_NAME).is_file():
        from gst_cli.sync.describing import describe  # late, since it needs PyTorch

        return describe(address)
    return None


def main(words: Sequence[str]) -> None:
    given = options.read(words, "command=inspect", ("path", "format", "plot"))
    if "path" in given and (lines := _patch_or_store(str(given["path"]))):
        if given.keys() - {"path"}:
            raise InputError("format and plot are for a run or a policy, not for a patch or a store")
        print(*lines, sep="\n")
        return
    path = options.existing_path(given, "path", "command=inspect")
    plot = _plot_path(given.pop("plot")) if "plot" in given else None
    settings = checks.validate(_Settings, given)
    policy = file.load(path)
    sheet = policy_sheet(policy, file.locate(path).stat().st_size, path if path.is_dir() else None)
    if plot:
        files.write_atomically(plot, patterns.as_png(policy.matrices))
    print(json.dumps(sheet) if settings.format == "json" else "\n".join(as_text(sheet, policy)))
