"""take, and subscripts that hold arrays."""

import numpy as np
import pytest
from gradient_checks import check_gradients, leaf
from support import NUMPY_DTYPES, need, random_layout, random_values

import onloan as ol

pytestmark = pytest.mark.usefixtures("no_leaks")


def assert_same(ours, theirs):
    assert isinstance(ours, ol.Variable)
    np.testing.assert_array_equal(ours.numpy(), np.asarray(theirs), strict=True)


def random_indices(random, length, shape):
    dtype = np.dtype(random.choice(["i8", "i8", "i4", "i1", "u1", "u8"]))
    values = random.integers(-length if dtype.kind == "i" else 0, length, shape)
    return random_layout(random, np.asarray(values, dtype))


def random_key(random, shape):
    """Arrays among every kind of basic index."""
    common, key = random.integers(1, 4, random.integers(3)), []
    for axis, length in enumerate(shape):
        own = np.where(random.random(len(common)) < 0.7, common, 1)[random.integers(2) :]
        choices = [random_indices(random, length, own), slice(None), slice(None, None, -2), -1]
        key.append(choices[0 if axis == len(shape) // 2 else random.integers(4)])
    start, stop = sorted(random.integers(len(key) + 1, size=2))
    if random.random() < 0.4 and not start <= len(shape) // 2 < stop:
        key[start:stop] = [...]
    if random.random() < 0.3:
        key.insert(random.integers(len(key) + 1), None)
    return tuple(key)


@pytest.mark.parametrize("dtype", NUMPY_DTYPES, ids=str)
@pytest.mark.kernels
def test_take_on_random_layouts(dtype, random):
    for _ in range(40):
        values = random_values(random, random.integers(1, 20, random.integers(1, 4)), dtype)
        axis = int(random.integers(-values.ndim, values.ndim))
        indices = random_indices(
            random, values.shape[axis], random.integers(6, size=random.integers(3))
        )
        expected = np.take(values, indices.astype(int), axis)
        assert_same(ol.take(values, indices, axis), expected)
        assert_same(ol.take(random_layout(random, values), indices, axis=axis), expected)


def test_subscripts_follow_numpy(random):
    for _ in range(1500):
        array = random_layout(random, random.random(random.integers(1, 5, random.integers(1, 5))))
        key = random_key(random, array.shape)
        assert_same(ol.to_variable(array)[key], array[key])


def test_indices_in_any_container():
    array = np.arange(12).reshape(4, 3)
    x, order = ol.to_variable(array), np.array([3, 0, 3])
    for indices in (
        [3, 0, 3],
        ol.to_variable(order),
        order.astype(">i2"),
        need("torch").tensor(order),
    ):
        assert_same(x[indices], array[order])
        assert_same(x.take(indices), array[order])
    assert_same(x[range(3), (2, 1, 0)], array[[0, 1, 2], [2, 1, 0]])
    assert_same(x[[]], array[[]])
    assert_same(x.take(2), array[2])
    assert x[order].data_ptr() != x.data_ptr()


def test_masks(random):
    array = random.random((4, 5, 6))
    x = ol.to_variable(array)
    assert_same(x[x > 0.5], array[array > 0.5])
    for key in array[..., 0] > 0.5, (1, array[0] > 0.5), (..., array[0, 0] > 2), [True, False] * 2:
        assert_same(x[key], array[key])
    with pytest.raises(IndexError, match=r"mask of length 3 .* axis 0 of shape \(4, 5, 6\)"):
        x[np.zeros(3, bool)]


def test_large_reads(random):
    table = random.random((3000, 70), "f4")
    x, rows, columns = ol.to_variable(table), *random.integers(-70, 70, (2, 100_000))
    assert_same(x[rows, columns], table[rows, columns])
    assert_same(x[rows[:9000]], table[rows[:9000]])
    assert_same(x[:, columns[:90]], table[:, columns[:90]])
    rows[77_777] = 3000
    with pytest.raises(IndexError, match="index 3000 is out of bounds for axis 0"):
        x[rows, columns]


def test_numpy_s_take_keeps_the_gradient():
    x = leaf(np.arange(6.0).reshape(2, 3).T)
    picked = np.take(x, [1, 1, 4])
    picked.backward()
    assert (picked.tolist(), x.grad.tolist()) == ([3, 3, 2], [[0, 2], [0, 0], [1, 0]])
    with pytest.raises(TypeError, match="gradient"):
        np.take(x, [9], mode="clip")
    assert np.take(x.detach(), [9], mode="clip").tolist() == [5]


@pytest.mark.parametrize(
    ("index", "dtype"), [(3, "i8"), (-4, "i1"), (-(2**63), "i8"), (2**64 - 1, "u8"), (255, "u1")]
)
@pytest.mark.kernels
def test_bounds(index, dtype):
    indices, message = (
        np.array([0, index], dtype),
        f"index {index} is out of bounds for axis 1 .* 3",
    )
    for x in ol.ones((2, 3)), ol.ones((0, 3)):
        with pytest.raises(IndexError, match=f"take: {message}"):
            ol.take(x, indices, axis=1)
        with pytest.raises(IndexError, match=message):
            x[:, indices]


def test_refusals():
    x = ol.ones((2, 3))
    with pytest.raises(IndexError, match="length 0"):
        ol.take(ol.ones((0, 3)), [0])
    with pytest.raises(TypeError, match="take: indices must be integers, not float64"):
        x.take([0.0])
    with pytest.raises(IndexError, match="float64"):
        x[[0.0]]
    with pytest.raises(IndexError, match=r"shapes \(2,\) and \(3,\)"):
        x[[0, 1], [0, 1, 2]]
    for count in 3, 200:
        with pytest.raises(IndexError, match="too many"):
            x[([0],) * count]
    with pytest.raises(IndexError, match="rank 64"):
        x[ol.zeros((1,) * 64, int)]
    with pytest.raises(np.exceptions.AxisError, match="take: axis 2"):
        x.take([0], 2)
    with pytest.raises(TypeError, match="filled"):
        x[np.ma.masked_less([1, -1], 0)]


def test_gradients(random):
    torch = need("torch")
    for _ in range(100):
        values = random.standard_normal(random.integers(1, 5, random.integers(1, 5)))
        key = random_key(random, values.shape)
        # torch has no negative steps, so it reads the same elements by their flat positions.
        positions = torch.tensor(np.array(np.arange(values.size).reshape(values.shape)[key]))
        check_gradients(
            random, lambda x, key=key: x[key], lambda x, at=positions: torch.take(x, at), values
        )


@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_repeated_indices_add_up_whatever_is_written_to_them_later(dtype):
    table, indices = leaf(np.ones((3, 200), dtype)), np.tile([0, 2], 4096)
    total = table[indices].sum(dtype="f4") + table.take([0]).sum() * 4
    indices[...] = 10**9
    total.backward()
    assert table.grad.tolist() == [[4100] * 200, [0] * 200, [4096] * 200]
