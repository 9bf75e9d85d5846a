"""NumPy's functions on Variables: they work, and none drops a gradient."""

from collections import deque

import numpy as np
import pytest
from gradient_checks import leaf

import onloan as ol

pytestmark = pytest.mark.usefixtures("no_leaks")

VALUES = np.array([[1.0, 2], [3, 5]])
WITHOUT_GRADIENT = [
    lambda w: np.concatenate([VALUES, w], dtype="f4", casting="unsafe"),
    lambda w: np.dstack(deque([w, w])),
    lambda w: np.block([[VALUES], [w]]),
    lambda w: np.dot(VALUES, w),
    lambda w: np.einsum("ij,jk", w, VALUES),
    lambda w: np.where(VALUES > 2, w, 1j),
    lambda w: np.average(VALUES, weights=w),
    lambda w: np.full_like(VALUES, w),
    lambda w: np.sum(w, initial=2),
    lambda w: np.mean(w, where=VALUES > 1),
    lambda w: np.reshape(w, 4, order="A"),
    np.linalg.norm,
    np.linalg.slogdet,
    np.round,
    np.var,
]


@pytest.mark.parametrize("call", WITHOUT_GRADIENT)
def test_a_function_raises_only_if_it_would_lose_a_gradient(call):
    w = leaf(VALUES.copy())
    with pytest.raises(TypeError, match="no gradient for this call"):
        call(w)
    np.testing.assert_array_equal(call(w.detach()), call(VALUES))
    with ol.no_grad():
        np.testing.assert_array_equal(call(w), call(VALUES))


WITH_GRADIENT = {
    "reshape": lambda w: np.reshape(w, (3, -1)),
    "reshape in Fortran order": lambda w: np.reshape(w, (3, 2), order="F"),
    "transpose": lambda w: np.transpose(w[None], (2, 0, 1)),
    "swapaxes": lambda w: np.swapaxes(w[None], 0, -1),
    "squeeze": lambda w: np.squeeze(w[:1], axis=0),
    "expand_dims": lambda w: np.expand_dims(w.T, (0, -1)),
    "split": lambda w: np.split(w, [1], axis=1)[1],
    "array_split": lambda w: np.array_split(w, 2, -1)[0],
    "concatenate": lambda w: np.concatenate([w, np.zeros((2, 1)), w], axis=1),
    "concatenate all": lambda w: np.concatenate((w.T, [0.0], w), axis=None),
    "concatenate to a dtype": lambda w: np.concatenate([w, w], dtype="f4"),
    "stack": lambda w: np.stack(deque([w, w]), -1),
    "take": lambda w: np.take(w, [2, 2, 0], axis=1),
    "where": lambda w: np.where(np.eye(2, 3), w, 0),
}
ONLY_FOR_A_GRADIENT = {
    "ravel": lambda w: np.ravel(w, "F"),
    "copy": np.copy,
    "broadcast_to": lambda w: np.broadcast_to(w, (2, 2, 3)),
    "vstack": lambda w: np.vstack([w[0], w, [0, 0, 0]]),
    "hstack": lambda w: np.hstack([w[0, 0], w[1]]),
}


@pytest.mark.parametrize("name", WITH_GRADIENT | ONLY_FOR_A_GRADIENT)
def test_functions_that_onloan_has_keep_the_gradient(name, random):
    call, values = (WITH_GRADIENT | ONLY_FOR_A_GRADIENT)[name], random.random((2, 3))
    w = leaf(values.copy())
    result = call(w)
    np.testing.assert_array_equal(result.numpy(), call(values), strict=True)
    seed = random.integers(9, size=result.shape)
    result.backward(seed)
    # They are all linear, so the gradient is the response to each unit.
    expected = [(call(unit) * seed).sum() for unit in np.eye(6).reshape(6, 2, 3)]
    assert w.grad.ravel().tolist() == expected
    assert type(call(w.detach())) is (ol.Variable if name in WITH_GRADIENT else np.ndarray)


def test_numpy_serves_the_calls_that_onloan_cannot():
    v, out = ol.to_variable([1, 0]), ol.zeros(4, "i8")
    assert np.where(v, "yes", "no").tolist() == ["yes", "no"]
    assert np.where(v)[0].tolist() == [0]
    assert np.concatenate([v, v], out=out) is out
    np.copyto(v, 7)
    assert (v.tolist(), out.tolist()) == ([7, 7], [1, 0, 1, 0])
    with pytest.raises(TypeError, match="same_kind"):
        np.stack([ol.ones(1), ol.ones(1)], dtype="i8")


def test_a_refused_function_writes_nothing():
    w, array = leaf(VALUES.copy()), np.zeros((2, 2))
    with pytest.raises(TypeError, match="gradient"):
        np.copyto(array, w)
    with pytest.raises(TypeError, match="gradient"):
        np.dot(w, w, out=array)
    assert not array.any()


def test_functions_that_lose_nothing_work():
    w = leaf(VALUES.copy())
    assert np.allclose(w, VALUES)
    assert np.shape(w) == (2, 2)
    assert np.argsort(w).tolist() == [[0, 1], [0, 1]]
    assert np.zeros_like(w).tolist() == [[0, 0], [0, 0]]
    assert np.ones(2, like=w).tolist() == [1, 1]
    np.sum(np.moveaxis(np.flip(w), 0, 1) * VALUES).backward()
    assert w.grad.tolist() == [[5, 2], [3, 1]]


def test_another_array_type_gets_its_turn():
    class Other:
        def __array_function__(self, function, types, args, kwargs):
            return "other"

    assert np.concatenate([ol.ones(2), Other()]) == "other"


def test_ufunc_at_leaves_read_only_memory_alone():
    frozen = bytes(2)
    with pytest.raises(ValueError, match="read-only"):
        np.add.at(ol.to_variable(frozen), [0], 1)
    assert list(frozen) == [0, 0]
