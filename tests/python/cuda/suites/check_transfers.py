"""Every layout, dtype and direction gives the values that NumPy does."""

import copy
import itertools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from other_library import CPU, GPU, MIB, PINNED, count_devices, fetch
from support import NUMPY_DTYPES, need, random_layout, random_values

import onloan as ol

PLACES = [CPU, PINNED, ol.SharedPlace(), *map(ol.CUDAPlace, range(min(count_devices(), 2)))]
ROUTES = [
    route
    for route in itertools.product(PLACES, PLACES)
    if any(isinstance(place, ol.CUDAPlace) for place in route)
]


def assert_holds(variable, expected):
    assert_array_equal(fetch(variable), expected, strict=True)


class Window:
    """A random view with permuted axes, gaps and reversals, of memory with a twin in NumPy."""

    def __init__(self, random, shape, dtype, place):
        order = random.permutation(len(shape))
        steps = random.choice([1, 1, 1, -1, 2, -3], len(shape)).tolist()
        margins = random.integers(0, 2, len(shape)).tolist()
        lengths = [shape[axis] * abs(steps[axis]) + margins[axis] for axis in order]
        self.twin = random_values(random, lengths, dtype)
        self.whole = ol.to_variable(self.twin, place=place, zero_copy=False)
        inner = (*(slice(margin, None) for margin in margins), ...)
        spaced = (*(slice(None, None, step) for step in steps), ...)
        self.array, self.view = (
            memory.transpose(np.argsort(order).tolist())[inner][spaced]
            for memory in (self.twin, self.whole)
        )


def check_copy(random, route, shape, source_shape, dtypes, non_blocking=False):
    target = Window(random, shape, dtypes[0], route[0])
    source = Window(random, source_shape, dtypes[1], route[1])
    target.view.copy_(source.view, non_blocking=non_blocking)
    target.array[...] = source.array
    assert_holds(target.whole, target.twin)
    assert_holds(source.whole, source.twin)


@pytest.mark.parametrize("route", ROUTES, ids=str)
def test_random_layouts_leave_the_gaps_alone(random, route):
    for turn in range(25):
        shape = random.integers(1, 7, random.integers(0, 5)).tolist()
        repeated = [length if random.random() < 0.8 else 1 for length in shape]
        dtypes = [NUMPY_DTYPES[i] for i in random.integers(0, len(NUMPY_DTYPES), 2)]
        if turn % 2 or dtypes[1].kind == "c":
            dtypes[0] = dtypes[1]
        check_copy(random, route, shape, repeated[turn % 5 == 0 :], dtypes, turn % 3 == 0)


@pytest.mark.parametrize("route", ROUTES, ids=str)
@pytest.mark.parametrize(
    ("shape", "source_shape", "dtypes"),
    [
        ((200_003,), (200_003,), "dd"),
        ((3, 70_001), (3, 70_001), "Df"),
        ((41, 53, 47), (41, 53, 47), "Dd"),
        ((300, 301), (301,), "dh"),
        ((7, 40_001), (7, 40_001), "fh"),
        ((7, 40_001), (7, 40_001), "ef"),
    ],
)
def test_layouts_of_many_pieces(random, route, shape, source_shape, dtypes):
    check_copy(random, route, shape, source_shape, dtypes)


@pytest.mark.parametrize("size", [1, 4096, MIB + 1, 4 * MIB, 41 * MIB + 3])
def test_sizes_around_the_ring(random, size):
    values = np.frombuffer(random.bytes(size), "u1")
    variable = ol.to_variable(values, place=GPU)
    assert (variable.place, variable.is_borrowed, variable.readonly) == (GPU, False, False)
    assert_holds(variable, values)


def test_a_conversion_longer_than_the_relays_buffer(random):
    values = random.integers(0, 100, (2, 2_300_001))
    assert_holds(ol.to_variable(values, place=GPU).astype("i1"), values.astype("i1"))


def test_arrays_as_users_have_them(random):
    values = random_values(random, (40, 50, 3), "f8")
    records = np.zeros(values.shape, "u1,f8")
    records["f1"] = values
    for array in (
        values.astype(">f8"),
        np.asfortranarray(values),
        random_layout(random, values),
        records["f1"],
        np.frombuffer(b"x" + values.tobytes(), "f8", offset=1).reshape(values.shape),
        values.tolist(),
    ):
        assert_holds(ol.to_variable(array, place=GPU), values)
        assert_holds(ol.to_variable(array, dtype="f2", place=GPU), values.astype("f2"))


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn"])
def test_narrow_floats(random, name):
    dtype = getattr(need("ml_dtypes"), name)
    values = random_values(random, (30, 7), "f4")
    variable = ol.to_variable(values, dtype=dtype, place=GPU)
    assert_holds(variable.T.astype("f4"), values.astype(dtype).T.astype("f4"))


def hard_values(random, dtype):
    """Every value of a short dtype; for others, each tie of a shorter float and its neighbours."""
    if dtype.itemsize <= 2:
        return np.arange(1 << 16).astype(f"u{dtype.itemsize}").view(dtype)
    bits = np.frombuffer(random.bytes(dtype.itemsize << 16), f"u{dtype.itemsize}")
    cuts = (12, 15) if dtype.itemsize == 4 else (28, 41)
    ties = np.concatenate([bits >> cut << cut for cut in cuts])
    values = np.concatenate([ties - 1, ties, ties + 1]).view(dtype)
    moderate = np.ldexp(np.frexp(values)[0], random.integers(-160, 130, values.size, "i4"))
    return np.concatenate([values, moderate, np.array([0, -0.0, np.inf, -np.inf], dtype)])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["i1", "u1", "i2", "u2", "f2", "bfloat16", "f4", "f8"])
def test_the_device_converts_as_the_host_does(random, name):
    bfloat16 = need("ml_dtypes").bfloat16
    values = hard_values(random, np.dtype(name))
    variable = ol.to_variable(values, place=GPU)
    for dtype in "f2", bfloat16, "f4", "f8":
        expected = ol.to_variable(values, dtype=dtype).numpy()
        for result in (
            fetch(variable.astype(dtype)),
            fetch(ol.to_variable(values, dtype=dtype, place=GPU)),
            ol.to_variable(variable, dtype=dtype, place=CPU).numpy(),
        ):
            same_bits = result.view(f"u{result.itemsize}") == expected.view(f"u{result.itemsize}")
            assert (same_bits | np.isnan(result) & np.isnan(expected)).all()


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 5), (2,) * 14, (1,) * 32])
def test_odd_shapes(random, shape):
    values = random_values(random, shape, "i2")
    assert_holds(ol.to_variable(values, place=GPU).T.clone(), values.T)


@pytest.mark.parametrize(
    ("target", "source"),
    [
        (lambda x: x[1:], lambda x: x[:-1]),
        (lambda x: x[:-1], lambda x: x[1:]),
        (lambda x: x, lambda x: x.T),
        (lambda x: x, lambda x: x[::-1, ::-1]),
        (lambda x: x, lambda x: x[:, 3]),
        (lambda x: x, lambda x: x),
    ],
)
def test_overlap_reads_the_source_first(random, target, source):
    values = random_values(random, (64, 64), "f4")
    variable = ol.to_variable(values, place=GPU)
    target(variable).copy_(source(variable))
    target(values)[...] = source(values).copy()
    assert_holds(variable, values)


@pytest.mark.parametrize("place", [GPU, PINNED], ids=str)
@pytest.mark.parametrize("count", [5, 300_000])
def test_creation_in_reused_memory(place, count):
    for dtype in "?", "f2", "f4", "D":
        assert_holds(ol.ones(count, dtype, place=place), np.ones(count, dtype))
        assert_holds(ol.zeros(count, dtype, place=place), np.zeros(count, dtype))
    assert_holds(ol.full(count, 2.5, place=place), np.full(count, 2.5))


def test_what_only_moves_values_works_on_the_device(random):
    values = random_values(random, (4, 6), "f4")
    variable = ol.to_variable(values, place=GPU)
    variable[1, ::2] = values[1, ::2] = 7
    assert variable.tolist() == values.tolist()
    assert variable[2, 3].item() == values[2, 3]
    assert "CUDAPlace(0)" in repr(variable)
    for result, expected in [
        (variable.T.reshape(-1), values.T.reshape(-1)),
        (copy.deepcopy(variable), values),
        (pickle.loads(pickle.dumps(variable)).to(GPU), values),
        (ol.stack([values, variable], axis=1, place=GPU), np.stack([values, values], axis=1)),
        (ol.concat([variable, values], axis=1, place=GPU), np.concatenate([values, values], 1)),
    ]:
        assert result.place == GPU
        assert_holds(result, expected)


@pytest.mark.parametrize("dtypes", ["BBB", "ddd", "hfB"])
@pytest.mark.parametrize("axis", [0, 2])
def test_a_batch_is_stacked_onto_the_device(random, dtypes, axis):
    samples = [random_layout(random, random_values(random, (150, 160), code)) for code in dtypes]
    batch = ol.stack(samples, axis, dtype="f4", place=GPU)
    assert_holds(batch, np.stack(samples, axis, dtype="f4"))


def test_queued_copies_keep_their_order(random):
    first, second = (random_values(random, 100_000, "f4") for _ in range(2))
    host = ol.to_variable(first, zero_copy=False)
    device = host.to(GPU, non_blocking=True)
    before = device.to(PINNED, non_blocking=True)
    host.copy_(second, non_blocking=True)
    device[::2].copy_(host[::2], non_blocking=True)
    after = device.to(CPU, non_blocking=True)
    del host, device
    assert_holds(before, first)
    first[::2] = second[::2]
    assert_holds(after, first)


@pytest.mark.parametrize("place", [CPU, PINNED], ids=str)
def test_an_array_may_be_refilled_when_the_call_returns(place):
    with ol.memory.numpy_allocator(place):
        array = np.ones(MIB, "f4")
    variable = ol.to_variable(array, place=GPU, non_blocking=True)
    array[:] = 2
    assert_holds(variable, np.ones(MIB, "f4"))
    ol.to_variable(array).copy_(variable, non_blocking=True)
    assert (array == 1).all()
