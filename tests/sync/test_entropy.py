"""The kernels that count values by class, against NumPy, at the edges of their blocks, spans and tiles."""

import numpy as np
import pytest

from gst_cli.sync import entropy


@pytest.mark.parametrize("size", [1, 63, 64, 257, 16_383, 16_384, 16_385, 50_000])
@pytest.mark.parametrize(("spread", "share"), [(0, 1.0), (3, 0.01), (3, 0.5), (200, 0.05)])
def test_gaps_count_the_unchanged_values_of_a_class(size, spread, share):
    random = np.random.default_rng(size)
    classes = np.uint8(np.int64(120 + spread * random.standard_normal(size)) % 256)
    changed = (random.random(size) < share) | (np.arange(size) == size - 1)
    members = [np.flatnonzero(classes == number) for number in range(256)]
    places = np.concatenate([held[changed[held]] for held in members])
    gaps = np.concatenate([np.diff(np.flatnonzero(changed[held]), prepend=-1) - 1 for held in members])
    counts = np.bincount(classes[changed], minlength=256)
    starts, ends, values = (
        np.uint32(counts.cumsum() - counts),
        np.uint32(counts.cumsum()),
        classes.astype(np.int16) << 7,
    )

    entropy._to_gaps(np.pad(classes, (0, 256), "edge"), size, starts.copy(), ends, found := places.copy())
    assert np.array_equal(found, gaps)
    assert entropy._to_places(values, 7, 0xFF, starts.copy(), ends, found)
    assert np.array_equal(found, places)
    for excess in (1, 1 << 62):
        beyond = gaps.copy()
        beyond[ends[classes[-1]] - 1] += excess
        assert not entropy._to_places(values, 7, 0xFF, starts.copy(), ends, beyond)
