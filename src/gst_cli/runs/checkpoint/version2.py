"""From the state of a version 1 or 2 checkpoint, which kept some attributes in unnamed lists, to that of version 3."""

from typing import Any


def _name(part: dict[str, Any], key: str, *names: str) -> None:
    if key in part:
        part.update(zip(names, part.pop(key), strict=True))


def upgrade(state: dict[str, Any]) -> None:
    """In place."""
    _name(state["compression"], "counters", "changes", "steps", "nonzero_sum", "nonzero")
    _name(state["syncing"], "counters", "synced_updates", "synced_changes", "steps", "versions_behind")
    _name(state["learner"].get("values", {}), "moments", "count", "mean", "squares", "largest")
    simulation, evaluation, metrics = state["syncing"]["simulation"], state["evaluation"], state["metrics"]
    simulation["links"] = [[{"free_at": time} for time in pair] for pair in simulation.pop("free_at")]
    evaluation.setdefault("episodes", len(evaluation["returns"]))
    evaluation["scores"] = {key: evaluation.pop(key) for key in ("returns", "cut", "cut_at") if key in evaluation}
    metrics["table"] = [metrics.pop("is_whole"), metrics.pop("rows")]
    for member in state["workers"]["members"]:
        if "episode" in (worker := member.get("worker", member)):  # a Ray actor's state lies within its stand-in's
            worker["tasks"] = [worker.pop("episode"), *worker.pop("other_episodes", [])]
            _name(worker["explorer"], "held", "held_until", "noise")
