"""The newest two checkpoints of a run. A checkpoint exists once its folder has its name, and not before."""

import contextlib
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError

from gst_cli.base import files, machine
from gst_cli.base.errors import InputError
from gst_cli.base.files import DamagedFileError
from gst_cli.base.state import Ring, Stateful
from gst_cli.runs.checkpoint import documents, pieces, tensors, version2
from gst_cli.runs.checkpoint.pieces import Piece

_STATE = "state.safetensors"
_REPLAY = "replay"
_MISFITS = (KeyError, IndexError, TypeError, ValueError, AttributeError, RuntimeError, SafetensorError)


class _Saved(NamedTuple):
    step: int
    pieces: list[Piece]


@contextlib.contextmanager
def _fitting(folder: Path) -> Iterator[None]:
    try:
        yield
    except DamagedFileError:
        raise
    except _MISFITS as error:
        reason = " ".join(f"{type(error).__name__}: {error}".split())
        raise InputError(f"{folder} does not fit this run's config and task ({reason})") from error


def read_state(folder: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """One checkpoint's manifest, and the state of each part."""
    manifest, version = documents.read_with_version(folder / documents.MANIFEST)
    with _fitting(folder):
        if version < 3:
            version2.upgrade(manifest["state"])
        held = tensors.read(folder / _STATE, manifest["tensors"], machine.memory_limit() // 2)
        return manifest, tensors.join(manifest["state"], held)


def load_some(folder: Path, parts: Mapping[str, Stateful]) -> int:
    """Of one checkpoint's parts, and no replay rows. Gives its step."""
    manifest, state = read_state(folder)
    with _fitting(folder):
        for name, part in parts.items():
            part.load_state_dict(state[name])
    return manifest["step"]


class Store:
    def __init__(self, directory: Path, parts: Mapping[str, Stateful], ring: Ring | None) -> None:
        """`parts` are loaded in their order."""
        self._directory = directory
        self._parts = parts
        self._ring = ring
        self._good: list[_Saved] = []  # oldest first
        self.loaded: dict[str, list[str]] = {}  # the attributes that the checkpoint had of each part

    @property
    def step(self) -> int | None:
        """Of the last checkpoint that was saved or loaded."""
        return self._good[-1].step if self._good else None

    def save(self, step: int, config: Mapping[str, Any]) -> None:
        final = documents.step_folder(self._directory, step)
        draft = files.temporary_name(final)
        try:
            draft.mkdir(parents=True)
            saved = self._good[-1].pieces if self._good else []
            replay = pieces.save(self._directory / _REPLAY, self._ring, saved) if self._ring else []
            splitter = tensors.Splitter()
            state = splitter.split({name: part.state_dict() for name, part in self._parts.items()})
            entry = tensors.write(draft / _STATE, splitter.tensors)
            manifest = {"step": step, "config": config, "tensors": entry, "replay": replay, "state": state}
            documents.write(draft / documents.MANIFEST, manifest)
            self._discard(final)  # a damaged one, which a resumed run has come past again
            files.rename_durably(draft, final)
        except OSError:
            shutil.rmtree(draft, ignore_errors=True)
            raise
        self._good = [*self._good[-1:], _Saved(step, replay)]
        self._remove_the_rest()

    def _discard(self, folder: Path) -> None:
        if folder.exists():  # renamed first, so that a half-deleted folder is never taken for a checkpoint
            shutil.rmtree(folder.rename(files.temporary_name(folder.with_name("discarded"))))

    def _remove_the_rest(self) -> None:
        for step in set(documents.saved_steps(self._directory)) - {saved.step for saved in self._good}:
            self._discard(documents.step_folder(self._directory, step))
        replay = self._directory / _REPLAY
        needed = {pieces.path_of(replay, piece) for saved in self._good for piece in saved.pieces}
        for path in set(replay.glob("rows-*.safetensors")) - needed:
            with contextlib.suppress(FileNotFoundError):
                path.unlink()

    def load(self, notify: Callable[[str], None], *, salvage: bool = False) -> None:
        """Load the newest checkpoint that is whole, if there is any checkpoint.

        With `salvage`, a checkpoint counts as whole without its damaged replay pieces.
        """
        problems: list[DamagedFileError] = []
        for step in documents.saved_steps(self._directory):
            try:
                self._load(step, notify if salvage else None)
            except DamagedFileError as problem:
                problems.append(problem)
                continue
            for earlier in problems:
                notify(f"{earlier}; falling back to the last good checkpoint, of step {step:,}")
            return
        if problems:
            raise InputError(
                f"no checkpoint is whole: {'; '.join(dict.fromkeys(map(str, problems)))}. Restore the damaged files, "
                "or, if they hold replay rows, add salvage=true to go on without those rows"
            )

    def _load(self, step: int, on_loss: Callable[[str], None] | None) -> None:
        folder = documents.step_folder(self._directory, step)
        manifest, state = read_state(folder)
        with _fitting(folder):
            lost = self._load_ring(self._ring, manifest["replay"], on_loss) if self._ring else []
            # Every file has passed its check, so no part is ever left holding half of a damaged checkpoint.
            for name, part in self._parts.items():
                part.load_state_dict(state[name])
                self.loaded[name] = list(state[name])
        if self._ring:
            for piece in lost:
                self._ring.forget(piece["first"], piece["end"])
        self._good = [_Saved(step, [] if lost else manifest["replay"])]  # after a loss, the next save writes every row

    def _load_ring(self, ring: Ring, saved: list[Piece], on_loss: Callable[[str], None] | None) -> list[Piece]:
        """Gives the pieces that were lost. Oldest first, so that newer rows replace those they had overwritten."""
        lost = []
        for piece in saved:
            try:
                pieces.load(self._directory / _REPLAY, ring, piece)
            except DamagedFileError as problem:
                if on_loss is None:
                    raise
                on_loss(f"{problem}; going on without its rows, so the run will differ from an unbroken one")
                lost.append(piece)
        return lost
