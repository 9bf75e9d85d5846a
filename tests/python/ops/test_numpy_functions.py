"""NumPy's functions on Variables: they work, and none drops a gradient."""

from collections import deque

import numpy as np
import pytest
from gradient_checks import leaf

import onloan as ol

pytestmark = pytest.mark.usefixtures("no_leaks")

VALUES = np.array([[1.0, 2], [3, 5]])
WITHOUT_GRADIENT = [
    lambda w: np.concatenate([VALUES, w]),
    lambda w: np.stack(deque([w, w])),
    lambda w: np.block([[VALUES], [w]]),
    lambda w: np.dot(VALUES, w),
    lambda w: np.einsum("ij,jk", w, VALUES),
    lambda w: np.where(VALUES > 2, w, 0),
    lambda w: np.average(VALUES, weights=w),
    lambda w: np.full_like(VALUES, w),
    lambda w: np.sum(w, initial=2),
    lambda w: np.mean(w, where=VALUES > 1),
    lambda w: np.split(w, 2),
    np.linalg.norm,
    np.linalg.slogdet,
    np.ravel,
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
