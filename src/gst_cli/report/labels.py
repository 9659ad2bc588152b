"""Short names for tasks and groups, which hold only what tells them apart."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from gst_cli.report.runs import SIZE
from gst_cli.runs import identity
from gst_cli.runs.identity import ALGORITHM, METHOD, TASK, Settings

_SCHEDULE = "gst.prune.schedule"
_FIRST = ("recipe", "gst.block", "gst.s_shift", "gst.conversion", "sync.mode")
Shown = dict[str, str]  # key → its value as text


def text(value: Any, digits: int | None = None) -> str:
    """As it is written on the command line."""
    if isinstance(value, tuple):
        return f"[{','.join(text(part, digits) for part in value)}]"
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    return f"{value:.{digits}g}" if digits and isinstance(value, float) else str(value)


def _rounded(values: set[Any]) -> dict[Any, str]:
    """A tuner's values have 17 digits, of which a few tell them apart."""
    for digits in range(4, 18):
        if len(set((texts := {value: text(value, digits) for value in values}).values())) == len(values):
            return texts
    return {value: repr(value) for value in values}  # such as 1 and "1"


def ordered(keys: Iterable[str]) -> list[str]:
    return sorted(keys, key=lambda key: ((*_FIRST, key).index(key), key))


def _differences(everyone: Sequence[Settings], circle: Callable[[str, Settings], Hashable]) -> list[Shown]:
    """For each, the keys whose value varies among those in the same `circle` that use the key."""
    shown: list[Shown] = [{} for _ in everyone]
    for key in ordered(set().union(*everyone)):
        circles = defaultdict(list)
        for index, own in enumerate(everyone):
            if key in own or identity.matters(key, own):
                circles[circle(key, own)].append(index)
        for members in circles.values():
            if len(values := {everyone[index].get(key) for index in members}) > 1:
                texts = _rounded(values)
                for index in members:
                    shown[index][key] = texts[everyone[index].get(key)]
    return shown


def _circle(key: str, own: Settings) -> Hashable:
    """What a preset may make differ is compared only under the same preset."""
    if key.startswith("env."):
        return own[TASK]
    algorithm = key != ALGORITHM and own[ALGORITHM]
    return (
        own["task"],
        algorithm,
        key not in (ALGORITHM, "recipe") and own.get("recipe"),
        key == _SCHEDULE and own[METHOD],
    )


def differences(groups: Sequence[Settings]) -> list[Shown]:
    """For each group, the settings that set it apart from the others of its task, and its task from its namesakes."""
    return _differences([{**own, "task": identity.identity(own, only="env.")} for own in groups], _circle)


def _word(key: str, value: str) -> str:
    for prefix in ("gst.", "algo.", "env.kwargs.", "env."):
        key = key.removeprefix(prefix)
    return f"{'sync' if key == 'sync.mode' else key}={value}"


def task(own: Settings, shown: Shown) -> str:
    return " ".join([own[TASK], *(_word(key, shown[key]) for key in shown if key.startswith("env.") and key in own)])


def group(own: Settings, shown: Shown) -> str:
    heads = [own[ALGORITHM], own[METHOD]] if ALGORITHM in shown else [own[METHOD]]
    rest = (key for key in shown if not key.startswith("env.") and key not in (ALGORITHM, METHOD))
    rest = (key for key in rest if key not in (identity.INIT, SIZE) or key in own)  # none goes without saying
    return " ".join([*heads, *(_word(key, shown[key]) for key in rest)])
