"""Results that fit their dtype, though a step on the way to them wouldn't."""

import numpy as np
import pytest
from gradient_checks import leaf
from support import need, random_layout

import onloan as ol

pytestmark = [pytest.mark.usefixtures("no_leaks"), pytest.mark.kernels]


def test_layer_norm_of_large_values():
    result = ol.layer_norm(np.float32([1e30, -1e30, 3e30]))
    np.testing.assert_allclose(result.numpy(), [0, -1.2247449, 1.2247449], atol=1e-6)


@pytest.mark.parametrize("length", [3, 40, 3000])
@pytest.mark.parametrize(
    ("dtype", "power"),
    [("f4", 70), ("f4", 126), ("f4", -90), ("f8", 600), ("f8", 1022), ("f8", -800)],
)
def test_layer_norm_and_its_gradients_don_t_depend_on_the_scale(dtype, power, length, random):
    values, seed = random.uniform(-3, 3, (2, 4, length)).astype(dtype)
    values[1] = abs(values[1])

    def run(factors):
        x, weight = leaf(random_layout(random, values * factors)), leaf(seed[0])
        y = ol.layer_norm(x, weight, eps=0)
        y.backward(seed)
        return y.numpy(), x.gradient() * factors, weight.gradient()

    factors = np.array([[2.0**power]] * 3 + [[1]], dtype)
    for ours, expected in zip(run(factors), run(np.ones_like(factors)), strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_layer_norm_of_rows_that_are_constant_or_not_finite(dtype):
    x = leaf(np.full(50, np.finfo(dtype).max / 1.3, dtype))
    y = ol.layer_norm(x, eps=0.25)
    y.backward(np.resize([1.0, -1], 50))
    assert (y.tolist(), x.grad.tolist()) == ([0] * 50, [2, -2] * 25)
    for value in np.inf, np.nan:
        assert np.isnan(ol.layer_norm(np.array([1, value, 2], dtype)).numpy()).all()


@pytest.mark.parametrize(
    "shape", [(4, 3), (64, 5), (2000, 1500), (300_000, 2), (2, 100_000)], ids=str
)
@pytest.mark.parametrize(("dtype", "power"), [("f4", 126), ("f8", 1022)])
def test_sums_and_means_of_large_values(dtype, power, shape, random):
    counts = random.integers(1, 4, shape).astype(dtype)
    signed = np.concatenate([counts, -counts, np.ones_like(counts[:1])])
    unit = np.array(2.0**power, dtype)
    for arrange in np.asarray, np.asfortranarray, lambda array: random_layout(random, array):
        for axis in None, 0, 1:
            ours = ol.mean(arrange(counts * unit), axis).numpy() / unit
            np.testing.assert_allclose(ours, counts.mean(axis, "f8"), rtol=1e-6)
        assert (ol.sum(arrange(signed * unit), 0).numpy() == unit).all()


def test_other_sums_are_left_as_they_were():
    big, tiny = 3e38, np.float32(1e-40)
    x = np.float32([[big, tiny, big, np.inf, np.inf, np.nan], [big, tiny, -big, 1, -np.inf, 1]])
    np.testing.assert_equal(ol.sum(x, 0).numpy(), [np.inf, 2 * tiny, 0, np.inf, np.nan, np.nan])
    np.testing.assert_equal(ol.mean(x, 0).numpy()[:2], np.float32([big, tiny]))
    assert ol.mean(np.full(4, 2.0**127 * (1 - 1j), "c8")).item() == 2.0**127 * (1 - 1j)
    assert ol.mean(np.full(4, 2.0**127, need("ml_dtypes").bfloat16)).item() == 2.0**127


@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_softmax_and_cross_entropy_over_the_whole_range(dtype):
    top = float(np.finfo(dtype).max)
    x = leaf(np.array([[top, -top], [top, -top], [0, -top], [0, -top]], dtype))
    assert x.softmax().tolist() == [[1, 0]] * 4
    assert x.cross_entropy([1, 1, 0, 0]).item() == top
    loss = x.cross_entropy([0, 0, 1, 1])
    loss.backward()
    assert (loss.item(), x.grad.tolist()) == (top / 2, [[0, 0]] * 2 + [[0.25, -0.25]] * 2)


def test_float16_gradients_are_rounded_once():
    w = leaf(np.float16([1]))
    (w * np.float16([60_000, -60_000, 3])).backward(np.float16([2, 2, 2]))
    assert w.grad.tolist() == [6]
    x = leaf(np.full(1 << 17, 60_000, "f2"))
    for reduce in ol.mean, ol.max:
        x.clear_gradient()
        result = reduce(x)
        result.backward(np.float16(1024))
        assert (result.item(), set(x.grad.tolist())) == (60_000, {1 / 128})


@pytest.mark.parametrize(
    ("a", "b", "seed"), [(1, 2.0**-70, 2.0**-40), (2.0**120, 2.0**30, 2.0**50)]
)
def test_the_gradient_of_a_divisor(a, b, seed):
    divisor = leaf(np.float32([b]))
    (np.float32([a]) / divisor).backward(np.float32([seed]))
    assert divisor.grad.tolist() == [-seed * a / b**2]
