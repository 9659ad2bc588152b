"""GST for a user's own model and torch.optim optimisers. docs/extending.md is its manual."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import torch
from torch import Tensor, nn, optim

from gst_cli.compress import accounting, dense, replacing
from gst_cli.compress.compressor import Compressor
from gst_cli.compress.conversion import convert
from gst_cli.compress.dropin import DropIn
from gst_cli.compress.layers import TiedLayer
from gst_cli.compress.optim import Slot
from gst_cli.compress.plan import Plan
from gst_cli.compress.schedules import CubicSchedule, RewardSchedule, Schedule, Score
from gst_cli.kernels import structures

_FORMAT_VERSION = 1
_ADAM = {"exp_avg": 1, "exp_avg_sq": 2, "max_exp_avg_sq": 2}
# The power of the gradient that each moment follows. RMSprop's momentum sums gradients that are already normalised.
_POWERS: dict[type, dict[str, int]] = {
    optim.SGD: {"momentum_buffer": 1},
    optim.Adam: _ADAM,
    optim.AdamW: _ADAM,
    optim.RMSprop: {"square_avg": 2, "grad_avg": 1, "momentum_buffer": 0},
}


def _require(holds: bool, name: str, value: object, what: str) -> None:
    if not holds:
        raise ValueError(f"{name} must be {what}, got {value!r}")


def _number(name: str, value: Any, low: float, high: float = math.inf) -> float:
    what = f"a number from {low} to {high}" if high < math.inf else f"a number of at least {low}"
    _require(isinstance(value, Real) and low <= float(value) <= high, name, value, what)
    return float(value)


def _whole(name: str, value: Any, low: int) -> int:
    _require(_number(name, value, low).is_integer(), name, value, "a whole number")
    return int(value)


def _schedule(kind: str, start: int, end: int | None, every: int, increment: float, ceiling: float) -> Schedule:
    _require(kind in ("reward", "cubic"), "schedule", kind, "'reward' or 'cubic'")
    start, every = _whole("start_step", start, 0), _whole("every_steps", every, 1)
    increment, ceiling = _number("sparsity_step", increment, 0, 1), _number("max_sparsity", ceiling, 0, 1)
    _require(increment > 0, "sparsity_step", increment, "above 0")
    _require(ceiling < 1, "max_sparsity", ceiling, "below 1")
    if kind == "cubic":
        return CubicSchedule(start, _whole("end_step", end, start + 1), every, ceiling)
    _require(end is None, "end_step", end, "left out unless schedule='cubic'")
    return RewardSchedule(start, every, increment, ceiling)


class _TorchTrainee:
    """Lends the moments of torch.optim optimisers to pruning and conversion. `settle` takes them back."""

    def __init__(self, network: nn.Module, optimizers: Sequence[optim.Optimizer], plan: Plan) -> None:
        self.network, self.optimizers, self.plan = network, optimizers, plan
        self.powers: dict[str, int] = {}
        self._moments: dict[str, tuple[optim.Optimizer, str]] = {}
        self._layers: list[DropIn] = []
        self._lent: dict[TiedLayer, tuple[Tensor, Slot]] = {}
        for number, optimizer in enumerate(optimizers):
            powers = next((powers for kind, powers in _POWERS.items() if isinstance(optimizer, kind)), {})
            _require(bool(powers), "optimizer", type(optimizer).__name__, "torch.optim's SGD, Adam, AdamW or RMSprop")
            for name, power in powers.items():
                self.powers[f"{number}.{name}"], self._moments[f"{number}.{name}"] = power, (optimizer, name)

    def _places(self, parameter: Tensor) -> list[tuple[list[Tensor], int]]:
        lists = [group["params"] for optimizer in self.optimizers for group in optimizer.param_groups]
        return [(held, index) for held in lists for index, other in enumerate(held) if other is parameter]

    def holds(self, parameter: Tensor) -> bool:
        return bool(self._places(parameter))

    def adopt(self, layers: Mapping[DropIn, Tensor]) -> None:
        """Train each layer's values in the place of the weight that it had, with no moments yet."""
        for optimizer in self.optimizers:
            optimizer.register_step_post_hook(self._zero_pruned)
            for weight in layers.values():
                optimizer.state.pop(weight, None)
        for layer, weight in layers.items():
            self._layers.append(layer)
            self._follow(layer, weight)

    def _follow(self, layer: DropIn, old: Tensor) -> None:
        values = layer.values
        for held, index in self._places(old):
            held[index] = values
        for optimizer in self.optimizers:
            if old in optimizer.state:
                optimizer.state[values] = optimizer.state.pop(old)
        values.requires_grad_(old.requires_grad)
        layer.mask_gradients()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A copy of an optimiser has no hooks."""
        vars(self).update(state)
        for optimizer in self.optimizers:
            optimizer.register_step_post_hook(self._zero_pruned)
        for layer in self._layers:
            layer.stop_following()

    def _zero_pruned(self, *_: object) -> None:
        """A gradient that was set by hand has passed no hook."""
        for layer in self._layers:
            layer.values.detach().masked_fill_(~layer.mask, 0)

    def copies(self, layer: TiedLayer) -> list[TiedLayer]:
        return [layer]

    def slot(self, layer: TiedLayer) -> Slot:
        if layer not in self._lent:
            found = {key: owner.state.get(layer.values, {}).get(name) for key, (owner, name) in self._moments.items()}
            moments = {key: moment for key, moment in found.items() if moment is not None}
            self._lent[layer] = layer.values, Slot(layer, "values", moments)
        return self._lent[layer][1]

    def settle(self) -> None:
        for layer, (old, slot) in self._lent.items():
            if layer.values is not old:
                assert isinstance(layer, DropIn)
                self._follow(layer, old)
                layer.lead_copies()
            for key, moment in slot.moments.items():
                optimizer, name = self._moments[key]
                optimizer.state[layer.values][name] = moment
        self._lent.clear()


class GST:
    """Ties a model's linear and convolutional layers in place, then prunes them and shifts phase as `step` is called.

    The optimisers are changed in place to train the tied values; None is for a model that is only loaded and run. The
    tied weights are drawn afresh unless they are `pretrained`. `spared` says why each other layer was left alone.
    A bad argument raises ValueError, and changes nothing.
    """

    def __init__(
        self,
        model: nn.Module,
        optimizer: optim.Optimizer | Sequence[optim.Optimizer] | None,
        *,
        layers: Sequence[str] | None = None,
        pretrained: bool = False,
        block: int = 4,
        conversion: str = "auto",
        s_shift: float = 1.0,
        schedule: str = "reward",
        start_step: int = 0,
        end_step: int | None = None,
        every_steps: int = 2000,
        sparsity_step: float = 0.02,
        max_sparsity: float = 0.8,
    ) -> None:
        _require(isinstance(model, nn.Module), "model", type(model).__name__, "an nn.Module")
        _require(block in structures.BLOCK_SIZES, "block", block, f"one of {structures.BLOCK_SIZES}")
        _require(conversion in structures.CONVERSIONS, "conversion", conversion, f"one of {structures.CONVERSIONS}")
        self._first, second = structures.phases(conversion, block)
        timetable = _schedule(schedule, start_step, end_step, every_steps, sparsity_step, max_sparsity)
        s_shift = _number("s_shift", s_shift, 0, 1)
        _require(not max_sparsity < s_shift < 1, "s_shift", s_shift, f"1, or at most max_sparsity={max_sparsity}")
        optimizers = [] if optimizer is None else list(optimizer) if isinstance(optimizer, Sequence) else [optimizer]
        self._trainee = _TorchTrainee(
            model, optimizers, Plan(shifts={} if second is self._first else {self._first: second})
        )
        chosen, self.spared = replacing.choose(model, layers)
        weights = {name: replacing.trained_weight(plain) for name, plain in chosen.items()}
        for name, weight in weights.items():
            if optimizer is not None and weight.requires_grad and not self._trainee.holds(weight):
                raise ValueError(f"no optimizer that was given trains layer {name!r}; give all of them, in a list")

        tied = {replacing.replace(model, chosen[name], self._first, pretrained): weights[name] for name in chosen}
        dense.save_as_dense(model)
        self._trainee.adopt(tied)
        self._layers = list(tied)
        self._compressor = Compressor([self._trainee], timetable, s_shift)
        self._trainee.settle()
        self._settings = {"layers": list(chosen), "structures": [self._first.name, second.name], "schedule": schedule}
        self._steps, self._score = 0, Score(0.0, 0)

    @property
    def compression_ratio(self) -> float:
        """1 − stored non-zero values ÷ parameters of the dense model, counted from the tensors."""
        return accounting.census([self._trainee.network]).ratio

    @property
    def sparsity(self) -> float:
        """The share of the tied layers' entries that are pruned."""
        return self._compressor.sparsity

    @torch.inference_mode(False)  # a caller may still be evaluating, and new parameters must be trainable
    def step(self, score: float | Tensor | None = None) -> bool:
        """Call after each optimiser step, with a new score if there is one; higher is better. Says if it pruned."""
        if not self._trainee.optimizers:
            raise ValueError("this GST was made with optimizer=None, so it cannot train; give it the optimizer")
        if score is not None:
            mean = score.item() if isinstance(score, Tensor) and score.numel() == 1 else score
            _require(isinstance(mean, Real) and math.isfinite(mean), "score", score, "one finite number, or None")
            self._score = Score(float(mean), self._score.count + 1)
        self._steps += 1
        pruned = self._compressor.step(self._steps, self._score)
        self._trainee.settle()
        return pruned

    def to_dense(self, model: nn.Module | None = None) -> nn.Module:
        """A copy of the model, or of a copy of it such as an average, with plain layers and the same weights."""
        _require(isinstance(model, nn.Module | None), "model", type(model).__name__, "an nn.Module")
        return dense.to_dense(self._trainee.network if model is None else model)

    def state_dict(self) -> dict[str, Any]:
        """The model's and the optimisers' states are in it, because their shapes depend on the phase."""
        return {
            "format_version": _FORMAT_VERSION,
            "settings": self._settings,
            "progress": [self._steps, self._score.mean, self._score.count],
            "compressor": self._compressor.state_dict(),
            "model": self._trainee.network.state_dict(),
            "optimizers": [optimizer.state_dict() for optimizer in self._trainee.optimizers],
        }

    @torch.inference_mode(False)
    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """From either side of the phase shift, whichever side the model is on."""
        optimizers, version = self._trainee.optimizers, state.get("format_version")
        _require(version == _FORMAT_VERSION, "the state's format_version", version, f"GST's own, {_FORMAT_VERSION}")
        for key, own in self._settings.items():
            _require(own == state["settings"][key], key, own, f"{state['settings'][key]!r}, as in the saved state")
        saved = state["optimizers"] if optimizers else []
        _require(len(saved) == len(optimizers), "the number of optimizers", len(optimizers), f"{len(saved)}, as saved")

        if state["compressor"]["shift_step"] is None and self._compressor.shift_step is not None:
            for layer in self._layers:
                convert(self._trainee, layer, self._first)
        self._compressor.load_state_dict(state["compressor"])
        self._trainee.settle()
        self._trainee.network.load_state_dict(state["model"])
        for optimizer, own_state in zip(optimizers, saved, strict=True):
            optimizer.load_state_dict(own_state)
        self._steps, *score = state["progress"]
        self._score = Score(*score)
