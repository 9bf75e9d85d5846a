"""No other library drops a gradient unseen."""

import pickle

import numpy as np
import pytest
from gradient_checks import leaf
from support import need

import onloan as ol

pytestmark = pytest.mark.usefixtures("no_leaks")

CONVERSIONS = {
    "asarray": np.asarray,
    "array": lambda w: np.array(w, "f4"),
    "a list of results": lambda w: np.mean([w.sum(), w.max()]),
    "a list of elements": lambda w: np.array(list(w), float),
    "an ndarray's method": lambda w: np.ones(2).dot(w),
    "assignment": lambda w: np.ones(2).__setitem__(slice(None), w),
    "memoryview": memoryview,
    "a pickle buffer": pickle.PickleBuffer,
    "frombuffer": np.frombuffer,
    "a Series on the left": lambda w: need("pandas").Series([1.0, 2.0]) - w,
    "a DataFrame's product": lambda w: need("pandas").DataFrame(np.eye(2)) @ w,
    "a Series": lambda w: need("pandas").Series(w),
    "a sparse product": lambda w: need("scipy.sparse").csr_matrix(np.eye(2)) @ w,
    "logsumexp": lambda w: need("scipy.special").logsumexp(w),
    "jax": lambda w: need("jax.numpy").array([w]),
    "to_numpy": lambda w: w.to_numpy(),
    "Arrow": lambda w: need("pyarrow").array(w),
    "Pillow": lambda w: need("PIL.Image").fromarray(w),
}


@pytest.mark.parametrize("name", CONVERSIONS)
def test_an_implicit_conversion_raises_only_while_it_would_lose_a_gradient(name):
    convert, w = CONVERSIONS[name], leaf(np.array([1.0, 2.0]))
    with pytest.raises(
        (RuntimeError, BufferError, AttributeError, TypeError), match="lose its gradient"
    ):
        convert(w)
    convert(w.detach())
    with ol.no_grad():
        convert(w)


def test_explicit_conversions_stay():
    w = leaf(np.array([1.5]))
    assert w.numpy()[0] == w.item() == float(w) == w.tolist()[0] == np.from_dlpack(w)[0] == 1.5
    assert "1.5" in repr(w)
    assert pickle.loads(pickle.dumps(w, 5)).tolist() == [1.5]
