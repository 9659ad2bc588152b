"""A policy as plain dense fp32 weights, for tools that know nothing of tied layers."""

import json

import numpy as np
import safetensors.numpy

from gst_cli.nets import catalogue
from gst_cli.nets.description import plain
from gst_cli.policy.runtime import Policy

FORMAT_VERSION = 2


def plain_arrays(policy: Policy) -> dict[str, np.ndarray]:
    arrays = {}
    for name, weight in policy.weights.items():
        owner, _, attribute = name.rpartition(".")
        if attribute == "values":
            matrix = policy.matrices[owner].expanded()
            arrays[f"layers.{owner}.weight"] = np.ascontiguousarray(np.moveaxis(matrix, (-1, -2), (0, 1)))
        elif owner == "normalizer":
            arrays[f"observation_{attribute}"] = weight
        else:
            arrays[f"layers.{name}" if owner else name] = weight
    if policy.spaces.offset is not None:
        arrays["observation_offset"] = policy.spaces.offset
    bounds = {"action_low": policy.spaces.low, "action_high": policy.spaces.high}
    dtype = np.int64 if policy.spaces.discrete else np.float32
    return arrays | {name: bound.ravel().astype(dtype) for name, bound in bounds.items()}


def metadata(policy: Policy) -> dict[str, str]:
    architecture, classes = policy.architecture, policy.origin.classes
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
