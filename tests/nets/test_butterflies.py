import numpy as np
import pytest

from gst_cli.kernels.bases import BASES
from gst_cli.kernels.butterflies import factorise
from gst_cli.kernels.structures import XOR


@pytest.mark.parametrize("structure", BASES, ids=lambda structure: structure.name)
def test_shared_sums_give_the_matrix(structure):
    basis = BASES[structure]
    for matrix in (basis.inputs, basis.outputs, basis.weights, basis.inputs.T, basis.outputs.T, basis.weights.T):
        terms, (sums, outputs) = list(np.eye(matrix.shape[1])), factorise(matrix)
        for first, second, ratio in sums:
            terms.append(terms[first] + ratio * terms[second])
        np.testing.assert_allclose([scale * terms[term] for term, scale in outputs], matrix, atol=1e-7)


def test_the_fast_walsh_hadamard_transform_is_found():
    assert len(factorise(BASES[XOR[16]].inputs)[0]) == 16 * 4
