"""Print one CSV row for each run below the given folders, for results/."""

import argparse
import csv
import json
import shlex
import sys
from pathlib import Path

import yaml

FIELDS = ("status", "steps", "final_return", "compression_avg", "compression_final", "wall_seconds")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commit", help="the commit that made the runs, if their summaries do not name it")
    parser.add_argument("folders", nargs="+", type=Path)
    args = parser.parse_args()
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(("command", "commit", *FIELDS, "weights_sha256"))
    for folder in args.folders:
        for path in sorted(folder.rglob("summary.json")):
            if not (overrides := path.parent / ".hydra" / "overrides.yaml").exists():
                continue  # the earlier result that a lengthened run keeps
            summary, words = json.loads(path.read_text()), yaml.safe_load(overrides.read_text())
            figures = (summary[field] for field in (*FIELDS, "weights_sha256"))
            writer.writerow((shlex.join(["gst-run", *words]), summary.get("commit") or args.commit, *figures))


if __name__ == "__main__":
    main()
