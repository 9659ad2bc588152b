"""A policy as plain dense fp32 weights, for tools that know nothing of tied layers."""

import json

import numpy as np
import safetensors.numpy

from gst_cli.compress.layers import tied_layers
from gst_cli.nets import catalogue
from gst_cli.nets.description import plain
from gst_cli.policy.file import Policy

FORMAT_VERSION = 1


def plain_arrays(policy: Policy) -> dict[str, np.ndarray]:
    layers = tied_layers(policy.actor.body)
    tensors = {}
    for name, tensor in policy.actor.weights().items():
        owner, _, attribute = name.rpartition(".")
        if attribute == "values":
            tensors[f"layers.{owner}.weight"] = layers[owner].weight
        elif owner == "normalizer":
            tensors[f"observation_{attribute}"] = tensor
        else:
            tensors[f"layers.{name}" if owner else name] = tensor
    arrays = {name: np.ascontiguousarray(tensor.numpy(), np.float32) for name, tensor in tensors.items()}
    if policy.spaces.offset is not None:
        arrays["observation_offset"] = policy.spaces.offset
    bounds = {"action_low": policy.spaces.low, "action_high": policy.spaces.high}
    dtype = np.int64 if policy.spaces.discrete else np.float32
    return arrays | {name: bound.ravel().astype(dtype) for name, bound in bounds.items()}


def metadata(policy: Policy) -> dict[str, str]:
    architecture, classes = policy.actor.architecture, policy.origin.classes
    return {
        "format_version": str(FORMAT_VERSION),
        "kind": f"{architecture.head}_{catalogue.name_of(architecture.network)}",
        "network": json.dumps(plain(architecture.network), separators=(",", ":")),
        "env_id": policy.origin.env_id,
        "observation_shape": json.dumps(policy.spaces.observation_shape),
        "action_shape": json.dumps(policy.spaces.low.shape),
        **({"classes": json.dumps(classes)} if classes else {}),
    }


def to_safetensors(policy: Policy) -> bytes:
    return safetensors.numpy.save(plain_arrays(policy), metadata(policy))
