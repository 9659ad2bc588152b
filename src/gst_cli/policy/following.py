"""A policy in a store: the tensors of a policy.gst, none of them packed, with its header as the description."""

import json
import threading
import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import numpy.typing as npt
import safetensors.torch
from torch import Tensor

from gst_cli.base.bucket import Address, checked
from gst_cli.base.errors import InputError, notify
from gst_cli.policy import container, file
from gst_cli.sync import PatchError, Subscriber

_REFRESH_SECONDS = 1.0


def unpacked(policy: bytes, weights: Mapping[str, Tensor]) -> tuple[dict[str, Tensor], bytes]:
    """What to publish for a policy.gst with these weights. Packed values move as more are pruned, so no patch fits."""
    length = int.from_bytes(policy[:8], "little")
    (text,) = json.loads(policy[8 : 8 + length])["__metadata__"].values()
    header = {key: value for key, value in json.loads(text).items() if key != "sha256"}
    tensors = {name: tensor for name, tensor in safetensors.torch.load(policy).items() if not name.endswith(".mask")}
    for name, weight in weights.items():
        if name.endswith(".values"):
            tensors[name] = weight.detach().to("cpu", tensors[name].dtype).flatten()
    return tensors, json.dumps(header, separators=(",", ":")).encode()


def is_policy(description: bytes) -> bool:
    return description.startswith(b'{"format_version":') and b'"architecture":' in description


class Follower:
    """Acts as the newest policy that it has loaded from a store, whose attributes are also its own.

    At most once a second, a call sets a thread to look for a newer one, so no action waits for the network.
    """

    def __init__(self, store: Address) -> None:
        self._address, self._subscriber = checked(store), Subscriber(store)
        self._lock = threading.Lock()
        self._problem = ""
        self._load()
        self._due = time.monotonic() + _REFRESH_SECONDS

    def _load(self) -> None:
        try:
            tensors = self._subscriber.read(container.MAX_BYTES)
        except PatchError as error:
            raise InputError(str(error)) from None
        try:
            header = json.loads(self._subscriber.description)
            data = container.encode(tensors, header, header.pop("format_version"))
        except (ValueError, TypeError, LookupError, AttributeError, RuntimeError):
            raise InputError(f"{self._address} holds weights, but no policy; command=pull writes them out") from None
        self.policy = file.decode(data, f"the policy in {self._address}")
        self.version = self._subscriber.version

    def refresh(self) -> int:
        """Load the newest version now, and give its number. After an error the last policy still acts."""
        with self._lock:
            if self._subscriber.newest() != self.version:
                self._load()
            return self.version

    def _refresh_aside(self) -> None:
        try:
            self.refresh()
            self._problem = ""
        except (OSError, ValueError) as error:
            if not self._problem:
                notify(f"the policy stays at version {self.version} for now: {error}")
            self._problem = str(error)
        finally:
            self._due = time.monotonic() + _REFRESH_SECONDS

    def __call__(self, observation: npt.ArrayLike) -> np.ndarray:
        if time.monotonic() >= self._due:
            self._due = float("inf")
            threading.Thread(target=self._refresh_aside, name="gst-policy", daemon=True).start()
        return self.policy(observation)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "policy"), name)
