import dataclasses
import re
import subprocess

import numpy as np
import pytest
import torch
from hypothesis import given, settings

import policies
from gst_cli.base.errors import InputError
from gst_cli.base.spaces import Spaces
from gst_cli.nets import catalogue
from gst_cli.policy import exported
from gst_cli.policy.architecture import Architecture
from gst_cli.policy.c import calibration, source
from gst_cli.policy.c.program import Program
from gst_cli.policy.runtime import Policy

pytestmark = policies.needs_gcc
STRICT = ("-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror")
PORTABLE = ("-O0", "-DGST_POLICY_PORTABLE")  # which compiles ten times as fast
# Acts on each observation with the vector kernels, where the processor has them, and again without.
DRIVER = """
#include "policy.c"
#include <stdio.h>
int main(void) {
    static gst_policy_input observation[OBSERVATION_SIZE];
    static float action[ACTION_SIZE], outputs[OUTPUT_SIZE];
    for (int pass = 0; pass < 2; ++pass) {
        rewind(stdin);
        while (fread(observation, sizeof observation, 1, stdin)) {
            gst_policy(observation, action);
            gst_policy_outputs(observation, outputs);
            fwrite(action, sizeof action, 1, stdout);
            fwrite(outputs, sizeof outputs, 1, stdout);
        }
#ifdef GST_AVX2
        gst_has_avx2 = 0;
#endif
    }
    return 0;
}
"""


def stated(program):
    return {name: int(value) for name, value in re.findall(r"GST_POLICY_(\w+) (\d+)", source.header(program).decode())}


def sanitised(program, observations, folder):
    """Actions and outputs, each [kind of kernel, observation, …]."""
    (folder / "policy.c").write_bytes(source.code(program))
    (folder / "main.c").write_text(DRIVER)
    observations.tofile(folder / "observations")
    sizes = stated(program)
    checks = "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"
    macros = [f"-D{name}={value}" for name, value in sizes.items()]
    subprocess.run(["gcc", *STRICT, *checks, *macros, "main.c", "-o", "main", "-lm"], cwd=folder, check=True)
    with (folder / "observations").open("rb") as given:
        written = subprocess.check_output([folder / "main"], stdin=given, env={"ASAN_OPTIONS": "detect_leaks=0"})
    return np.split(np.frombuffer(written, "f4").reshape(2, len(observations), -1), [sizes["ACTION_SIZE"]], axis=2)


def compiled(program, folder):
    (path := folder / "policy.c").write_bytes(source.code(program))
    return exported.Compiled(path, (*STRICT, *PORTABLE))


def quantised(policy, rows):
    return Program(policy, calibration.input_ranges(policy, rows))


@pytest.mark.parametrize("kind", policies.KINDS)
def test_c_acts_as_pytorch_does_and_is_clean_under_the_sanitisers(kind, tmp_path):
    sample = policies.KINDS[kind]()
    for actions, outputs in zip(*sanitised(Program(sample.policy), sample.observations, tmp_path), strict=True):
        np.testing.assert_allclose(outputs, sample.outputs, atol=1e-5 * np.abs(sample.outputs).max())
        np.testing.assert_allclose(actions, sample.actions.reshape(6, -1), atol=1e-4)


@settings(max_examples=12)
@given(policies.for_vectors())
def test_it_does_so_for_any_sizes_and_sparsity(tmp_path_factory, sample):
    c, scale = compiled(Program(sample.policy), tmp_path_factory.mktemp("c")), max(np.abs(sample.outputs).max(), 1)
    np.testing.assert_allclose(c.outputs(sample.rows), sample.outputs, atol=1e-5 * scale)
    np.testing.assert_allclose(c.actions(sample.observations), sample.actions.reshape(6, -1), atol=1e-4 * scale)


@pytest.mark.parametrize("kind", ["residual", "classifier"])
def test_int8_is_close_and_its_two_kinds_of_kernel_give_the_same_bits(kind, tmp_path):
    sample = policies.KINDS[kind]()
    _, (vector, portable) = sanitised(quantised(sample.policy, sample.rows), sample.observations, tmp_path)
    np.testing.assert_array_equal(vector, portable)
    assert 0 < np.abs(portable - sample.outputs).max() < 0.02 * np.abs(sample.outputs).max()


def summing(weights, precision="bf16"):
    """One linear layer from many inputs to one output."""
    arrays = {"0.values": np.float32(weights).reshape(1, -1, 1), "0.bias": np.zeros(1, "f4")}
    spaces = Spaces((len(weights),), np.float32([2]), np.float32([6]))
    return Policy(Architecture(catalogue.mlp(len(weights), [], 1)), arrays, spaces, policies.ORIGIN, precision)


def test_int8_clips_inputs_beyond_their_range_and_its_sums_never_overflow(tmp_path):
    observations = np.float32([[1], [1e30], [-np.inf], [np.nan], [-1]]).repeat(3000, axis=1)
    actions, outputs = sanitised(Program(summing(np.ones(3000)), {"0": 2.0}), observations, tmp_path)
    np.testing.assert_allclose(outputs[:, [0, 1, 2, 4], 0], [[3000, 6000, -6000, -3000]] * 2, rtol=1e-3)
    assert ((actions >= 2) & (actions <= 6)).all()


def test_calibration_keeps_room_above_what_it_saw_but_gives_up_a_wild_outlier():
    policy, rows = summing(np.ones(50)), np.random.default_rng(0).uniform(-1, 1, (500, 50)).astype("f4")
    assert 4 <= calibration.input_ranges(policy, rows)["0"] <= 32
    assert calibration.input_ranges(policy, rows * 0)["0"] > 0
    rows[0, 0] = 1e7
    assert calibration.input_ranges(policy, rows)["0"] < 1e4
    with pytest.raises(InputError, match="too large for int8"):
        calibration.input_ranges(policy, rows * 1e20)


def test_every_kind_of_fp16_is_read_exactly(tmp_path):
    weights = np.float16([6e-8, -6e-8, 6.09e-5, 6.104e-5, -0.333, 1, 65504, -65504])
    outputs = compiled(Program(summing(weights, "fp16")), tmp_path).outputs(np.eye(8))
    np.testing.assert_array_equal(outputs[:, 0], weights)


def test_input_that_never_varied_keeps_its_digits(tmp_path):
    weights = dict((policy := policies.KINDS["residual"]().policy).weights)
    weights["0.running_mean"], weights["0.running_var"] = np.full(21, 8.9, "f4"), np.zeros(21, "f4")
    policy = Policy(policy.architecture, weights, policy.spaces, policy.origin, policy.precision)
    centred = Policy(policy.architecture, weights | {"0.running_mean": np.zeros(21, "f4")}, policy.spaces, None, "fp16")
    outputs = compiled(Program(policy), tmp_path).outputs(np.full((1, 21), 8.9, "f4"))
    np.testing.assert_allclose(outputs, centred.outputs(np.zeros((1, 21))), atol=1e-5)


def test_humanoid_stays_as_small_as_its_file_and_needs_only_libm(tmp_path):
    network = catalogue.residual(348, [128, 512], 17).with_structures(["block2_friendly_block4"] * 3 + ["dense"])
    sample, sizes = policies.sample(network, sparsities=(0.4, 0.4, 0.4, 0)), []
    for program in (Program(sample.policy), quantised(sample.policy, sample.rows)):
        (tmp_path / "policy.c").write_bytes(source.code(program))
        (tmp_path / "policy.h").write_bytes(source.header(program))
        subprocess.run(["gcc", *STRICT, "-O2", "-c", "policy.c", "policy.h"], cwd=tmp_path, check=True)
        sizes.append(sum(map(int, subprocess.check_output(["size", tmp_path / "policy.o"]).split()[6:8])))
        needed = set(subprocess.check_output(["nm", "-uj", tmp_path / "policy.o"], text=True).split())
        assert {name for name in needed if not name.startswith(("_", "mem"))} <= {"expf", "sqrtf"}
    assert sizes[0] <= 1.3 * len(sample.data)
    assert sizes[1] <= 0.65 * sizes[0]


@pytest.mark.parametrize("text", ["*/ #error x\n#error y\r/* é \u202e \0 \ud800", "a??/\n\\", '"; ??( \\'])
def test_users_text_stays_in_a_comment_and_comes_back_whole(tmp_path, text):
    origin = dataclasses.replace(policies.ORIGIN, env_id=text, env_options={text: [text]}, classes=(text, "*/"))
    network = catalogue.mlp(3, [], 2)
    odd, usual = (policies.sample(network, "categorical", torch.float32, origin=o) for o in (origin, policies.ORIGIN))
    assert compiled(Program(odd.policy), tmp_path).origin == origin
    for write in (source.code, source.header):
        command = ["gcc", *STRICT, *PORTABLE, "-E", "-P", "-xc", "-"]
        assert len({subprocess.check_output(command, input=write(Program(s.policy))) for s in (odd, usual)}) == 1


def test_choice_that_a_float_cannot_hold_is_refused():
    policy = policies.sample(catalogue.mlp(3, [], 2), "categorical").policy
    policy.spaces = Spaces.of_choices((3,), 2, 2**24, False)
    with pytest.raises(InputError, match="16777217"):
        Program(policy)
