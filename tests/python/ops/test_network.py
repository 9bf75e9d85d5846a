"""softmax, log_softmax, layer_norm and cross_entropy."""

import math

import numpy as np
import pytest
from gradient_checks import check_gradients, leaf
from support import need, random_layout

import onloan as ol

pytestmark = pytest.mark.usefixtures("no_leaks")

LENGTHS = [1, 2, 3, 8, 10, 16, 17, 33, 70]
TOLERANCES = {"f2": 2e-3, "f4": 4e-6, "f8": 1e-13}


def log_softmax(x, axis=-1):
    shifted = x.astype("f8") - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def layer_norm(x, weight=1, bias=0, eps=1e-5):
    x = x.astype("f8")
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + eps) * weight + bias


def assert_close(ours, expected, dtype):
    assert (ours.dtype, ours.shape) == (dtype, np.shape(expected))
    np.testing.assert_allclose(ours, expected, rtol=TOLERANCES[dtype], atol=TOLERANCES[dtype])


def random_inputs(random, dtype):
    shapes = [random.choice(LENGTHS, random.integers(1, 4)) for _ in range(40)]
    for shape in [*shapes, (300_001,), (130, 1100), (5000, 7), (9, 20, 701), (17_000, 4)]:
        values = random.standard_normal(shape).astype(dtype)
        yield values
        yield random_layout(random, values)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.kernels
def test_softmax_values(dtype, random):
    for x in random_inputs(random, dtype):
        for axis in range(-1, x.ndim - 1):
            assert_close(ol.log_softmax(x, axis), log_softmax(x, axis), dtype)
            assert_close(ol.to_variable(x).softmax(axis=axis), np.exp(log_softmax(x, axis)), dtype)


@pytest.mark.parametrize("length", [5, 300])
@pytest.mark.parametrize("dtype", ["f4", "f8", "i2"])
@pytest.mark.kernels
def test_softmax_values_down_stepped_columns(length, dtype, random):
    whole = random.integers(-4, 5, (length, 140)).astype(dtype)
    for x in whole, whole[:, ::2], whole[::-1, ::-1], np.broadcast_to(whole[:, :1], whole.shape):
        assert_close(ol.log_softmax(x, 0), log_softmax(x, 0), "f4" if dtype == "f4" else "f8")


@pytest.mark.parametrize("length", [4, 100, 300])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_softmax_of_masks_and_extremes_is_torch_s(length, dtype):
    torch = need("torch")
    x, lowest = np.zeros((8, length), dtype), np.finfo(dtype).min
    x[0, 1:], x[1, ::2], x[2], x[3] = -np.inf, lowest, lowest, -np.inf
    x[4, -1], x[5, 0], x[6, 1], x[7, :2] = np.nan, np.inf, 1e30, (-80, -700)
    for name in "softmax", "log_softmax":
        expected = getattr(torch, name)(torch.tensor(x), -1).numpy()
        np.testing.assert_allclose(getattr(ol, name)(x), expected, rtol=1e-5)
        np.testing.assert_allclose(getattr(ol, name)(x.T.copy(), 0).T, expected, rtol=1e-5)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.kernels
def test_layer_norm_values(dtype, random):
    for x in random_inputs(random, dtype):
        weight, bias = (
            random_layout(random, random.random(x.shape[-1]).astype(dtype)) for _ in "wb"
        )
        assert_close(ol.layer_norm(x, weight, bias, 0.1), layer_norm(x, weight, bias, 0.1), dtype)
        assert_close(ol.layer_norm(x, None, bias, eps=1), layer_norm(x, 1, bias, 1), dtype)
    x = (random.standard_normal((3, 50)) / 300).astype(dtype)
    assert_close(ol.to_variable(x).layer_norm(), layer_norm(x), dtype)


def test_layer_norm_far_from_zero(random):
    x = (random.standard_normal((4, 1000)) + 10_000).astype("f4")
    np.testing.assert_allclose(ol.layer_norm(x), layer_norm(x), atol=1e-3)
    assert ol.layer_norm(np.full(77, 1e6 / 3, "f4"), eps=1e-12).tolist() == [0] * 77
    x = random.standard_normal((4, 4000), "f4")
    x[:, 0] = 1e5
    np.testing.assert_allclose(ol.layer_norm(x), layer_norm(x), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.kernels
def test_cross_entropy_values(dtype, random):
    for rows, classes in [*random.choice(LENGTHS, (30, 2)), (3000, 100), (2, 50_000)]:
        logits = (random.standard_normal((rows, classes)) * 3).astype(dtype)
        labels = random.integers(classes, size=rows).astype(random.choice(["i8", "i4", "u2", "u8"]))
        expected = -log_softmax(logits)[np.arange(rows), labels].mean()
        assert_close(ol.cross_entropy(logits, labels), expected, dtype)
        x, column = leaf(random_layout(random, logits)), random_layout(random, labels[:, None])
        assert_close(x.cross_entropy(column).detach(), expected, dtype)


def test_cross_entropy_of_confident_and_masked_logits():
    assert ol.cross_entropy(np.float32([[1e4, 0, -np.inf]]), [1]).item() == 1e4
    assert ol.cross_entropy(np.float32([[1e4, 0, -np.inf]]), [2]).item() == math.inf


@pytest.mark.parametrize("ignore_index", [None, -100, 0])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_cross_entropy_options_are_torch_s(reduction, ignore_index, random):
    torch = need("torch")
    theirs = {"reduction": reduction} | ({"ignore_index": 0} if ignore_index == 0 else {})
    for rows, classes in (2, 2), (9, 3), (40, 70), (3000, 33):
        labels = random.integers(1, classes, size=rows)
        labels[1::3] = ignore_index or 0
        check_gradients(
            random,
            lambda x, y=labels: x.cross_entropy(y, reduction=reduction, ignore_index=ignore_index),
            lambda x, y=labels: torch.nn.functional.cross_entropy(x, torch.tensor(y), **theirs),
            random.standard_normal((rows, classes)),
        )


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_ignored_rows_count_for_nothing_whatever_they_hold(dtype):
    x, labels = (
        leaf(np.array([[0, 0], [np.nan, 1], [-np.inf] * 2], dtype)),
        np.int8([[1], [9], [9]]),
    )
    assert_close(ol.cross_entropy(x.detach(), labels, ignore_index=9), math.log(2), dtype)
    losses = ol.cross_entropy(x, labels, reduction="none", ignore_index=9)
    assert_close(losses.detach(), [[math.log(2)], [0], [0]], dtype)
    losses.backward(np.array([[2], [np.inf], [np.nan]]))
    assert x.grad.tolist() == [[1, -1], [0, 0], [0, 0]]


@pytest.mark.parametrize("shape", [(2, 3), (2, 0), (0, 3)])
def test_with_every_row_ignored(shape):
    x, labels = leaf(np.ones(shape)), np.full(shape[0], -1)
    assert x.cross_entropy(labels, reduction="sum", ignore_index=-1).item() == 0
    assert x.cross_entropy(labels, reduction="none", ignore_index=-1).tolist() == [0] * shape[0]
    mean = x.cross_entropy(labels, ignore_index=-1)
    mean.backward()
    assert math.isnan(mean.item())
    assert not x.gradient().any()


def test_other_dtypes_and_empty_inputs():
    assert_close(ol.softmax([1, 2, 3]), np.exp(log_softmax(np.arange(3))), "f8")
    assert ol.layer_norm(np.ones(3, "f2"), np.ones(3, "f4")).dtype == "f4"
    halves = ol.softmax(np.zeros(2, need("ml_dtypes").bfloat16))
    assert (halves.dtype.name, np.asarray(halves, "f4").tolist()) == ("bfloat16", [0.5, 0.5])
    for shape in (0, 3), (3, 0):
        for operator in ol.softmax, ol.log_softmax, ol.layer_norm:
            x = leaf(np.empty(shape))
            operator(x).backward()
            assert operator(x).shape == x.grad.shape == shape
    assert math.isnan(ol.cross_entropy(np.empty((0, 3)), np.empty(0, int)).item())


def test_refusals():
    x = ol.ones((2, 3))
    with pytest.raises(np.exceptions.AxisError, match="log_softmax: axis 2"):
        x.log_softmax(2)
    with pytest.raises(TypeError):
        x.softmax(None)
    with pytest.raises(TypeError, match="softmax doesn't take complex64"):
        ol.softmax(np.ones(2, "c8"))
    with pytest.raises(ValueError, match=r"layer_norm: a bias of shape \(2,\).*\(2, 3\)"):
        x.layer_norm(ol.ones(3), ol.ones(2))
    with pytest.raises(ValueError, match="eps"):
        x.layer_norm(eps=-1)
    with pytest.raises(ValueError, match=r"layer_norm: shape \(\)"):
        ol.layer_norm(1.0)
    with pytest.raises(ValueError, match=r"cross_entropy: .*\(2, 3\).*\(3,\)"):
        x.cross_entropy([0, 1, 2])
    with pytest.raises(TypeError, match="labels must be integers, not float64"):
        x.cross_entropy([0.0, 1.0])
    for label, dtype in (3, "i4"), (-1, "i8"), (2**64 - 1, "u8"):
        with pytest.raises(IndexError, match=f"label {label} of row 1 .* 3 classes"):
            x.cross_entropy(np.array([0, label], dtype))
    with pytest.raises(IndexError, match=f"label {2**64 - 1}"):
        x.cross_entropy(np.array([0, 2**64 - 1], "u8"), ignore_index=-1)
    with pytest.raises(IndexError, match=r"label -100 .* ignore_index"):
        x.cross_entropy([0, -100])
    for reduction in "avg", None:
        with pytest.raises(ValueError, match="'mean', 'sum' or 'none'"):
            x.cross_entropy([0, 1], reduction=reduction)
    with pytest.raises(TypeError):
        x.cross_entropy([0, 1], ignore_index=0.5)


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax_gradients(name, random):
    need("torch")
    for _ in range(25):
        x = random.standard_normal(random.choice(LENGTHS[:7], random.integers(1, 4)))
        axis = int(random.integers(x.ndim))

        def operator(x, axis=axis):
            return getattr(x, name)(axis)

        check_gradients(random, operator, operator, x)


def test_layer_norm_gradients(random):
    reference = need("torch").nn.functional.layer_norm
    for _ in range(25):
        x = random.standard_normal(random.choice(LENGTHS[2:8], random.integers(1, 4)))
        affine = random.standard_normal((random.integers(3), x.shape[-1]))
        check_gradients(
            random, ol.layer_norm, lambda x, *rest: reference(x, x.shape[-1:], *rest), x, *affine
        )


def test_cross_entropy_gradients(random):
    torch = need("torch")
    for shape in random.choice(LENGTHS, (25, 2)):
        labels = random.integers(shape[1], size=shape[0])
        check_gradients(
            random,
            lambda x, labels=labels: ol.cross_entropy(x, labels),
            lambda x, labels=labels: torch.nn.functional.cross_entropy(x, torch.tensor(labels)),
            random.standard_normal(shape),
        )


@pytest.mark.parametrize("dtype", ["f2", "f4"])
@pytest.mark.kernels
def test_backward_sees_the_values_that_forward_saw(dtype, random):
    def gradients(dtype, overwrite):
        arrays, labels = [values.astype(dtype) for values in originals], np.array([0, 4, 2])
        x, weight = map(leaf, arrays)
        probabilities = ol.layer_norm(x, weight).softmax()
        loss = ol.cross_entropy(probabilities.log_softmax(0), labels)
        if overwrite:
            for array in *arrays, labels, probabilities.detach().numpy():
                array[...] = 1
        loss.backward()
        return x.gradient(), weight.gradient()

    originals = random.standard_normal((3, 5)), random.standard_normal(5)
    for ours, expected in zip(gradients(dtype, True), gradients("f8", False), strict=True):
        assert_close(ours, expected, dtype)
