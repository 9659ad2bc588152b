"""The modules that a task's id and wrappers name: where they are found, and which of them a file may name."""

import importlib.util
import re
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path

from gst_cli.base.errors import InputError
from gst_cli.base.files import import_from_current_folder


def _is_found(package: str) -> bool:
    return package in sys.modules or (bool(package) and importlib.util.find_spec(package) is not None)


def make_findable(module: str) -> None:
    """The current folder is searched only if it must be, or its files could stand in for any optional import."""
    if not _is_found(module.partition(".")[0]):
        import_from_current_folder()


def _lies_with(package: str, folder: Path) -> bool:
    """Whether it would be taken from the current folder, and lies in or around `folder`."""
    own = Path.cwd() / package
    is_near = own.is_relative_to(folder) or folder.is_relative_to(own)
    return is_near and (own.is_dir() or any(own.parent.glob(f"{package}.*"))) and not _is_found(package)


def require_trusted(modules: Iterable[str], source: Path | None) -> None:
    """Importing runs code, so the policy or run at `source` may name what the user has, but not what came with it."""
    folder = source and (source if source.is_dir() else source.parent).resolve()
    for module in modules:
        package, *rest = module.split(".")
        is_plain = all(re.fullmatch(r"(?!__)[\w-]+", part) for part in (package, *rest))
        if not is_plain or package in sys.stdlib_module_names:
            raise InputError(f"{source or 'the policy'} asks to import {module!r}, which holds no task or wrapper")
        if folder and _lies_with(package, folder):
            raise InputError(
                f"{source} asks to import {module!r}, which lies with it and may have come with it; "
                f"if you trust that code, run this again with PYTHONPATH={shlex.quote(str(Path.cwd()))}"
            )
