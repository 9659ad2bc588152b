"""The ways to make one figure of a run's evaluations."""

import re
from dataclasses import dataclass

import numpy as np

from gst_cli.base.errors import InputError
from gst_cli.report.curves import Curve


@dataclass(frozen=True)
class Score:
    last: int | None = 1  # how many evaluations count; None for the area under them all

    @classmethod
    def parse(cls, name: object) -> "Score":
        if not (found := re.fullmatch(r"auc|last([1-9]\d{0,8})?", str(name).lower())):
            raise InputError(f"score={name} is not known; choose last, auc, or lastN for a mean, as in score=last5")
        return cls(None if found[0] == "auc" else int(found[1] or 1))

    @property
    def name(self) -> str:
        return {None: "auc", 1: "last"}.get(self.last, f"last{self.last}")

    def label(self, measure: str) -> str:
        """For a measure such as "return"."""
        usual = f"{measure} over the last {self.last} evaluations"
        return {None: f"{measure} over all of training", 1: f"final {measure}"}.get(self.last, usual)

    def of(self, evaluations: Curve) -> float:
        """Each evaluation stands for the steps since the one before, so one at step 0 counts for nothing."""
        steps, values = evaluations
        if self.last is None:
            return float(values @ np.diff(steps, prepend=0) / steps[-1])
        return float(values[steps > 0][-self.last :].mean())


LAST = Score()
