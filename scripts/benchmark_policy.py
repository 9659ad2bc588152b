"""A trained policy for vectors on one core: the bytes of each export, and the processor time of one action.

Usage: benchmark_policy.py RUN_DIR_OR_POLICY. All runners act on the task's own observations, and take turns.
With the package `rltools` installed, its export of a plain MLP with the same matrices takes part too,
and again with OpenBLAS if that is installed.
"""

import ctypes.util
import dataclasses
import importlib.util
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from gst_cli.base import machine
from gst_cli.cli import evaluate
from gst_cli.nets import description as ops
from gst_cli.policy import file, graph
from gst_cli.policy.c import calibration, source
from gst_cli.policy.c.program import Program
from gst_cli.policy.runtime import Policy
from gst_cli.training import scoring

ROUNDS, OBSERVATIONS = 41, 200
Runner = Callable[[], np.ndarray]  # acts on every observation, one at a time

LOOP = """
void gst_policy(const float *, float *);
void act_on_all(const float *observations, int count, int size, float *actions, int action_size) {
    for (int n = 0; n < count; ++n) gst_policy(observations + n * size, actions + n * action_size);
}
"""
RLTOOLS_OPENING = """
#include <rl_tools/operations/cpu_mux.h>
#include <rl_tools/nn/operations_cpu_mux.h>
#include <rl_tools/nn_models/sequential/operations_generic.h>
namespace rlt = rl_tools;
using Device = rlt::devices::DEVICE_FACTORY<>;
using Index = Device::index_t;
static Device device;
static Device::SPEC::RANDOM::ENGINE<> rng;
"""
RLTOOLS_EXPORT = """
#include <iostream>
#include <rl_tools/numeric_types/persist_code.h>
#include <rl_tools/containers/tensor/persist_code.h>
#include <rl_tools/nn/parameters/persist_code.h>
#include <rl_tools/nn/layers/dense/persist_code.h>
#include <rl_tools/nn_models/sequential/persist_code.h>
using namespace rlt::nn::activation_functions;
using namespace rlt::nn_models::sequential;
template <Index outputs, ActivationFunction activation> using Dense = rlt::nn::layers::dense::BindConfiguration<
    rlt::nn::layers::dense::Configuration<rlt::numeric_types::Policy<float>, Index, outputs, activation>>;
int main() {
    Build<rlt::nn::capability::Forward<>, CHAIN, rlt::tensor::Shape<Index, 1, 1, INPUTS>> model;
    rlt::malloc(device, model);
    rlt::init(device, rng, 0);
    rlt::init_weights(device, model, rng);
    std::cout << rlt::save_code(device, model, "policy");
}
"""
RLTOOLS_ACT = """
#include "rltools.h"
template <typename Shape> using Tensor = rlt::Tensor<rlt::tensor::Specification<float, Index, Shape, false>>;
static policy::TYPE::Buffer<false> buffer;
static Tensor<policy::TYPE::INPUT_SHAPE> input;
static Tensor<policy::TYPE::OUTPUT_SHAPE> output;
extern "C" void gst_policy(const float *observation, float *action) {
    for (Index i = 0; i < INPUTS; ++i) rlt::set(device, input, observation[i], 0, 0, i);
    rlt::evaluate(device, policy::module, input, output, buffer, rng);
    for (Index i = 0; i < ACTIONS; ++i) action[i] = rlt::get(device, output, 0, 0, i);
}
"""
FIRST_ACTION = """
import sys, time
sys.modules.update(dict.fromkeys(["torch", "numba", "pydantic", "safetensors"]))
from gst_cli import load_policy
import numpy
policy = load_policy(sys.argv[1])
policy(numpy.zeros(policy.spaces.observation_shape))
print(time.process_time(), *(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def native(policy: Policy, rows: np.ndarray, path: Path, compiler: list[str], *libraries: str) -> tuple[Runner, int]:
    """With the bytes of its object file's code and constants."""
    built, library, loop = path.with_suffix(".o"), path.with_suffix(".so"), path.with_name("loop.c")
    loop.write_text(LOOP)
    subprocess.run([*compiler, "-fPIC", "-c", path, "-o", built], check=True)
    subprocess.run(
        [compiler[0], "-O2", "-fPIC", "-shared", built, "-xc", loop, "-o", library, "-lm", *libraries], check=True
    )
    text, data, *_ = subprocess.check_output(["size", built], text=True).splitlines()[1].split()
    act, actions = ctypes.CDLL(str(library)).act_on_all, np.zeros((len(rows), policy.spaces.low.size), np.float32)

    def run() -> np.ndarray:
        act(rows.ctypes, *rows.shape, actions.ctypes, actions.shape[1])
        return actions

    return run, int(text) + int(data)


def rltools(policy: Policy, rows: np.ndarray, folder: Path, package: Path) -> dict[str, tuple[Runner, int]]:
    """It has no norm layers or residual blocks, so it gets the matrices alone, with weights of its own drawing."""
    *hidden, last = (matrix.outputs for matrix in policy.matrices.values())
    layers = [*(f"Dense<{width}, RELU>" for width in hidden), f"Dense<{last}, TANH>"]
    chain = ", ".join(f"Module<{layer}" for layer in layers) + ">" * len(layers)
    sizes = f"-DINPUTS={rows.shape[1]}", f"-DACTIONS={policy.spaces.low.size}"
    compiler = ["g++", "-std=c++17", f"-I{package / 'external' / 'rl_tools' / 'include'}", *sizes]
    (folder / "export.cpp").write_text(RLTOOLS_OPENING + RLTOOLS_EXPORT.replace("CHAIN", chain))
    subprocess.run([*compiler, folder / "export.cpp", "-o", folder / "export"], check=True)
    (folder / "rltools.h").write_bytes(text := subprocess.check_output([folder / "export"]))
    print(f"RLtools' export is {len(text):,} bytes of C++")
    compiler += ["-O3", "-march=native", "-ffast-math"]  # its package's own flags
    for name in ("alone.cpp", "blas.cpp"):
        (folder / name).write_text(RLTOOLS_OPENING + RLTOOLS_ACT)
    found = {"RLtools": native(policy, rows, folder / "alone.cpp", compiler)}
    if blas := ctypes.util.find_library("openblas"):
        ctypes.CDLL(blas).openblas_set_num_threads(1)
        compiler.append("-DRL_TOOLS_BACKEND_ENABLE_OPENBLAS")
        found["RLtools with OpenBLAS"] = native(policy, rows, folder / "blas.cpp", compiler, f"-l:{blas}")
    return found


def with_norms_folded(policy: Policy) -> Policy:
    """Dense, with each batch norm merged into the matrix beside it, which spares a runtime those nodes."""
    weights = {name: weight for name, weight in policy.weights.items() if not name[0].isdigit()}

    def affine(place: ops.Place) -> tuple[np.ndarray, np.ndarray]:
        scale = policy.norm_scales[place.name].astype(float)
        return scale, policy.weights[f"{place.name}.bias"] - scale * policy.weights[f"{place.name}.running_mean"]

    def fold(places: Iterable[ops.Place], prefix: str) -> tuple[ops.Operation, ...]:
        left, operations = list(places), []
        while left:
            before = left.pop(0) if left[0].name in policy.norm_scales else None
            place, name = left.pop(0), f"{prefix}{len(operations)}"
            if place.name in policy.matrices:
                matrix, relu = policy.matrices[place.name].expanded(), place.operation.relu
                bias = policy.weights.get(f"{place.name}.bias", np.zeros(matrix.shape[1]))
                if before:
                    scale, shift = affine(before)
                    matrix, bias = scale[:, None] * matrix, bias + shift @ matrix
                if left and left[0].name in policy.norm_scales:
                    (scale, shift), relu = affine(left[0]), left.pop(0).operation.relu
                    matrix, bias = matrix * scale, bias * scale + shift
                weights[f"{name}.values"], weights[f"{name}.bias"] = matrix[None].astype("f4"), bias.astype("f4")
                operations.append(ops.Linear(len(bias), relu))
            elif isinstance(place.operation, ops.Residual):
                operations.append(ops.Residual(fold(place.inner, f"{name}.")))
            else:
                weights[f"{name}.weight"] = policy.weights[f"{place.name}.weight"]
                operations.append(place.operation)
        return tuple(operations)

    network = policy.architecture.network
    folded = dataclasses.replace(
        policy.architecture, network=ops.Description(network.input_shape, fold(network.places, ""))
    )
    return Policy(folded, weights, policy.spaces, policy.origin, "fp32")


def runtime(model: bytes, rows: np.ndarray, action: np.ndarray) -> Runner:
    """On one thread, with a batch fixed at 1, every graph optimisation, and its buffers bound beforehand."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.add_free_dimension_override_by_name("batch", 1)
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    actions, bindings = np.zeros((len(rows), *action.shape), action.dtype), []
    for number in range(len(rows)):
        bindings.append(binding := session.io_binding())
        binding.bind_cpu_input("observation", rows[number : number + 1])
        binding.bind_ortvalue_output("action", onnxruntime.OrtValue.ortvalue_from_numpy(actions[number : number + 1]))

    def run() -> np.ndarray:
        for binding in bindings:
            session.run_with_iobinding(binding)
        return actions

    return run


def empty_model(size: int) -> bytes:
    ends = [onnx.helper.make_tensor_value_info(name, 1, ["batch", size]) for name in ("observation", "action")]
    copy = onnx.helper.make_graph(
        [onnx.helper.make_node("Identity", ["observation"], ["action"])], "-", ends[:1], ends[1:]
    )
    return onnx.helper.make_model(
        copy, opset_imports=[onnx.helper.make_opsetid("", 13)], ir_version=7
    ).SerializeToString()


def contenders(path: Path, policy: Policy, rows: np.ndarray, folder: Path) -> dict[str, tuple[Runner, int]]:
    programs = {"C": Program(policy), "C, int8": Program(policy, calibration.input_ranges(policy, rows))}
    found = {}
    for name, program in programs.items():
        for suffix, flags in (("", []), (", portable", ["-DGST_POLICY_PORTABLE"])):
            (code := folder / f"{len(found)}.c").write_bytes(source.code(program))
            found[name + suffix] = native(policy, rows, code, ["gcc", "-std=c99", "-O2", *flags])
    models = {
        "ONNX Runtime, policy.onnx": graph.to_onnx(policy),
        "ONNX Runtime, dense": graph.to_onnx(policy, expand=True),
        "ONNX Runtime, dense, norms folded": graph.to_onnx(with_norms_folded(policy), expand=True),
    }
    found |= {name: (runtime(model, rows, policy.spaces.low), len(model)) for name, model in models.items()}
    found["ONNX Runtime, a graph that only copies"] = runtime(empty_model(rows.shape[1]), rows, rows[0]), 0
    found["load_policy"] = lambda: np.array([policy(row) for row in rows]), path.stat().st_size
    if spec := importlib.util.find_spec("rltools"):
        found |= rltools(policy, rows, folder, Path(spec.origin).parent)
    return found


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    policy = file.load(path := file.locate(sys.argv[1]))
    if policy.architecture.network.takes_images or policy.spaces.offset is not None:
        sys.exit(f"{path} takes images or has an offset, and this benchmark is for plain vectors")
    with evaluate.task_for(policy.origin, policy.spaces) as task:
        rows = scoring.observe(policy, task, policy.origin, OBSERVATIONS)
    with tempfile.TemporaryDirectory() as folder:
        runners = contenders(path, policy, rows, Path(folder))
    seconds = {name: [] for name in runners}
    for _ in range(ROUNDS):
        for name, (run, _) in runners.items():
            started = time.thread_time()
            run()
            seconds[name].append((time.thread_time() - started) / len(rows))
    print(f"{machine.processor()}, onnxruntime {onnxruntime.__version__}\n")
    print("| runner | bytes | of policy.gst | µs per action | × the C's (quartiles) | largest difference |")
    print("| --- " * 6 + "|")
    for name, (run, size) in runners.items():
        low, ratio, high = statistics.quantiles(np.divide(seconds[name], seconds["C"]))
        is_same_policy = size and not name.startswith("RLtools")
        difference = f"{np.abs(run().ravel() - policy(rows).ravel()).max():.0e}" if is_same_policy else ""
        timing = f"{statistics.median(seconds[name]) * 1e6:.1f} | {ratio:.2f} ({low:.2f} to {high:.2f})"
        print(f"| {name} | {size:,} | {size / path.stat().st_size:.2f} | {timing} | {difference} |")
    starts = [subprocess.check_output([sys.executable, "-c", FIRST_ACTION, path]).split() for _ in range(5)]
    spent, kibibytes = np.median(np.array(starts, float), axis=0)
    print(
        f"\nA new process takes {spent:.2f} s of processor time and {kibibytes * 1024e-6:.0f} MB to its first action."
    )


if __name__ == "__main__":
    main()
