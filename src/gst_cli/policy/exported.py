"""A policy.c or a policy.onnx, made to act as a loaded policy does, so that it can be scored."""

import abc
import ctypes
import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from gst_cli.base.errors import InputError, require
from gst_cli.policy import label
from gst_cli.policy.architecture import Head
from gst_cli.policy.c import source


class Exported(abc.ABC):
    """It takes and gives what training does. The export sees the task's own observations, and its action is taken."""

    def __init__(self, text: str | None, path: Path) -> None:
        if text is None:
            raise InputError(f"{path} does not say which task it is for; write it again with gst-run command=export")
        own, self.spaces = label.decode(text, path)
        self.origin = own.origin
        self.head: Head = own.head
        self.choices = self.spaces.choices
        self.log_std = np.array(own.log_std, np.float32) if own.log_std else None

    @abc.abstractmethod
    def actions(self, observations: np.ndarray) -> np.ndarray:
        """From the task's own observations, as rows, to [batch, action size] in its bounds."""

    @abc.abstractmethod
    def _outputs(self, observations: np.ndarray) -> np.ndarray: ...

    def _uncentred(self, observations: np.ndarray) -> np.ndarray:
        return observations if self.spaces.offset is None else observations + self.spaces.offset

    def outputs(self, observations: np.ndarray) -> np.ndarray:
        return self._outputs(self._uncentred(observations))

    def act(self, observations: np.ndarray) -> np.ndarray:
        actions = self.actions(self._uncentred(observations))
        if self.spaces.discrete:
            numbers = actions.astype(np.int64) - self.spaces.low.ravel()
            return numbers if self.choices else numbers[:, 0]
        low, high = (bound.ravel().astype(float) for bound in (self.spaces.low, self.spaces.high))
        return (2 * actions - low - high) / np.where(high > low, high - low, 1)


def compiler() -> list[str]:
    command = shlex.split(os.environ.get("CC", "")) or ["cc"]
    if shutil.which(command[0]) is None:
        raise InputError(f"running C needs a compiler, but {command[0]} is not there; install gcc, or name one in CC")
    return command


class Compiled(Exported):
    def __init__(self, path: Path, flags: tuple[str, ...] = ("-O2",)) -> None:
        super().__init__(source.label_in(path), path)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            library = str(Path(folder, "policy.so"))
            command = [*compiler(), "-std=c99", *flags, "-shared", "-fPIC", "-xc", str(path.absolute()), "-o", library]
            result = subprocess.run([*command, "-lm"], capture_output=True, text=True, errors="replace")
            if result.returncode:
                lines = result.stderr.splitlines() or ["the compiler gave no reason"]
                raise InputError(f"{path} does not compile: {next((x for x in lines if 'error' in x), lines[0])}")
            try:
                loaded = ctypes.CDLL(library)
                self._act, self._give_outputs = loaded.gst_policy, loaded.gst_policy_outputs
            except (OSError, AttributeError) as error:
                raise InputError(f"{path} compiles, but cannot run here ({error}); CC must be a native one") from error

    def _call(self, function: "ctypes._NamedFuncPointer", observations: np.ndarray, size: int) -> np.ndarray:
        rows = np.ascontiguousarray(observations, source.input_type(self.spaces))
        results = np.empty((len(rows), size), np.float32)
        for row, result in zip(rows.reshape(len(rows), self.spaces.observation_size), results, strict=True):
            function(row.ctypes, result.ctypes)
        return results

    def actions(self, observations: np.ndarray) -> np.ndarray:
        return self._call(self._act, observations, self.spaces.low.size)

    def _outputs(self, observations: np.ndarray) -> np.ndarray:
        return self._call(self._give_outputs, observations, self.spaces.action_size * (1 + (self.head == "squashed")))


class Onnx(Exported):
    def __init__(self, path: Path) -> None:
        runtime = require("onnxruntime", "scoring an ONNX file")
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1
        try:
            self._session = runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # its errors have no base class of their own
            raise InputError(f"{path} is not an ONNX model: {' '.join(str(error).split())}") from error
        super().__init__(self._session.get_modelmeta().custom_metadata_map.get(label.KEY), path)

    def _run(self, output: str, observations: np.ndarray) -> np.ndarray:
        rows = observations.astype(np.float32 if self.spaces.offset is None else np.float64)
        (result,) = self._session.run([output], {"observation": rows.reshape(-1, *self.spaces.observation_shape)})
        return result.reshape(len(rows), -1)

    def actions(self, observations: np.ndarray) -> np.ndarray:
        return self._run("action", observations)

    def _outputs(self, observations: np.ndarray) -> np.ndarray:
        if not self.spaces.discrete:
            raise InputError("an ONNX policy gives continuous actions without noise; add eval.sample=false")
        return self._run("logits", observations)


BY_SUFFIX = {".c": Compiled, ".onnx": Onnx}
