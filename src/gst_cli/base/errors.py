"""Messages to the user: notices, and the failures that end a command without a traceback."""

import difflib
import importlib
import shlex
import sys
from collections.abc import Iterable
from types import ModuleType


class InputError(ValueError):
    """The user gave something that cannot work. The message says what was given, what is wrong and what works."""


class RunError(RuntimeError):
    """A run that started well cannot go on."""


class Interrupted(BaseException):
    """A run stopped in good order on a signal. It is no Exception, so a sweep stops too."""

    def __init__(self, signal: int) -> None:
        super().__init__(signal)
        self.signal = signal


def suggest(given: str, valid: Iterable[str]) -> str:
    """The valid names nearest to a misspelt one, or all of them if none is near."""
    names = sorted(valid)
    near = difflib.get_close_matches(given.lower(), names, n=3, cutoff=0.65)
    return f"did you mean {' or '.join(near)}?" if near else f"choose from {', '.join(names)}"


def notify(message: str) -> None:
    print(f"note: {message}", file=sys.stderr, flush=True)


def require(module: str, purpose: str, package: str | None = None) -> ModuleType:
    """Import a module that comes with an extra."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        command = shlex.join([sys.executable, "-m", "pip", "install", package or module])
        raise InputError(f"{purpose} needs {package or module}; install it with: {command}") from error
