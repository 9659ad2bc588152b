"""Which files of a report's folder gst-run wrote, and nobody has changed since."""

import contextlib
import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path

from gst_cli.base import files

LEDGER = ".written.json"
_FORMAT_VERSION = 1
_PAGE = "report.md"
# How each text begins. A report that has no ledger is known by these.
_OPENINGS = {
    _PAGE: rb"# Report\n\nRuns: [\d,]+ found, |# .*\n\nBrackets hold 95% intervals over seeds: Welch's ",
    "table.tex": rb"% Needs \\usepackage\{booktabs\}\.\n",
    "table.csv": rb"task,group,seeds,seeds_started,",
    "runs.csv": rb"run,status,note,task,group,seed,",
    "claims.csv": rb"claim,the paper,ours,budget,verdict",
    "scores.csv": rb"env,arm,seed,status,",
    "curves.csv": rb"env,arm,seed,step,",
}


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class Ledger:
    """The checksums of what was written, by file name."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._digests: dict[str, list[str]] = {}
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            written = json.loads((directory / LEDGER).read_bytes())["sha256"]
            self._digests = {name: list(digests) for name, digests in written.items()}

    def is_ours(self, path: Path) -> bool:
        if not path.is_file():
            return False
        data = path.read_bytes()
        if path.name in self._digests:
            return _digest(data) in self._digests[path.name]
        if path.name in _OPENINGS:
            return re.match(_OPENINGS[path.name], data, re.DOTALL) is not None
        page = self._directory / _PAGE
        return b"Matplotlib" in data and self.is_ours(page) and f"({path.stem}.png)".encode() in page.read_bytes()

    def expect(self, made: Mapping[str, bytes]) -> None:
        """Enter the files before they are written, beside those they replace, so that a kill disowns neither."""
        for name, data in made.items():
            path = self._directory / name
            self._digests[name] = [_digest(data), *([_digest(path.read_bytes())] if path.exists() else [])]
        self._save()

    def settle(self, made: Mapping[str, bytes]) -> None:
        self._digests |= {name: [_digest(data)] for name, data in made.items()}
        self._save()

    def _save(self) -> None:
        text = json.dumps({"format_version": _FORMAT_VERSION, "sha256": self._digests}, indent=2, sort_keys=True)
        files.write_atomically(self._directory / LEDGER, text.encode() + b"\n")
