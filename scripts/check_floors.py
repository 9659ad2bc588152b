"""Run tests with some dependencies at the lowest versions that pyproject.toml allows.

    .venv/bin/python scripts/check_floors.py numba -- tests/nets/test_fast_path.py

They are installed into a temporary folder, which comes first on the path. .venv is left as it is.
"""

import os
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parents[1]


def floors() -> dict[str, str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = [*project["dependencies"], *(line for extra in project["optional-dependencies"].values() for line in extra)]
    return {
        wanted.name: limit.version
        for wanted in map(Requirement, lines)
        for limit in wanted.specifier
        if limit.operator == ">="
    }


def main() -> int:
    words, known = sys.argv[1:], floors()
    split = words.index("--") if "--" in words else len(words)
    names, for_pytest = words[:split], words[split + 1 :]
    if not names or not set(names) <= set(known):
        print(f"name one or more of {', '.join(known)}", file=sys.stderr)
        return 2
    with tempfile.TemporaryDirectory() as place:
        pins = [f"{name}=={known[name]}" for name in names]
        if status := subprocess.call([sys.executable, "-m", "pip", "install", "--quiet", "--target", place, *pins]):
            return status
        print(*pins, flush=True)
        path = os.pathsep.join(filter(None, (place, os.environ.get("PYTHONPATH"))))
        environment = os.environ | {"PYTHONPATH": path, "NUMBA_CACHE_DIR": str(Path(place, "kernels"))}
        environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # a later version's plugin may not be in an earlier one
        return subprocess.call([sys.executable, "-m", "pytest", *for_pytest], cwd=ROOT, env=environment)


if __name__ == "__main__":
    sys.exit(main())
