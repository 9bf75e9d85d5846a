"""`out=`, and in-place operators that need a gradient."""

import operator

import numpy as np
import pytest
from gradient_checks import leaf
from support import need

import onloan as ol

pytestmark = pytest.mark.usefixtures("no_leaks")

X = np.array([[1.0, 2], [3, 4]])
CALLS = {
    "add": lambda xp, x, out: xp.add(x, X[0], out=out),
    "sqrt": lambda xp, x, out: xp.sqrt(x[0], out=out),  # broadcasts
    "clip": lambda xp, x, out: xp.clip(x, 2, 3, out=out),
    "matmul": lambda xp, x, out: xp.matmul(x, x, out=out),
    "sum": lambda xp, x, out: xp.sum(x[None], 0, out=out),
    "max": lambda xp, x, out: xp.max(x[None], 0, out=out),
    "take": lambda xp, x, out: xp.take(x, [1, 0], 0, out=out),
}
DESTINATIONS = {
    "plain": lambda: np.zeros((2, 2)),
    "swapped": lambda: np.zeros((2, 2), np.dtype("f8").newbyteorder()),
    "unaligned": lambda: np.zeros(33, "u1")[1:].view("f8").reshape(2, 2),
    "field": lambda: np.zeros((2, 2), "f8,u1")["f0"],
    "reversed": lambda: np.zeros((4, 2))[::-2].T,
}


@pytest.mark.parametrize("destination", DESTINATIONS)
@pytest.mark.parametrize("name", CALLS)
def test_every_operator_takes_the_same_outs(name, destination):
    call, out = CALLS[name], DESTINATIONS[destination]()
    expected = call(np, X, np.zeros((2, 2))).tolist()
    assert call(ol, ol.to_variable(X), out) is out
    assert out.tolist() == expected
    with pytest.raises(RuntimeError, match="gradient"):
        call(ol, leaf(X + 1), out)
    with pytest.raises(ValueError, match="shape"):
        call(ol, X + 1, out[0, :1])
    with pytest.raises(TypeError, match="float64 can't be written into int64"):
        call(ol, X + 1, out.view(out.dtype.str.replace("f", "i")))
    with pytest.raises(TypeError, match="out must be"):
        call(ol, X + 1, out.tolist())
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        call(ol, X + 1, out)
    assert out.tolist() == expected


@pytest.mark.parametrize(
    ("name", "values", "dtype", "expected"),
    [
        ("sum", np.full(1000, 1000, "f2"), "f8", 1e6),
        ("sum", np.float32([2**24, 1]), "f8", 2**24 + 1),
        ("sum", np.full(4, 2**62), "f8", 2.0**64),
        ("sum", np.full(3, 200, "u1"), "i4", 600),
        ("sum", np.float64([2**30 + 1, -(2**30)]), "f4", 1),
        ("mean", np.float16([2048, 1]), "f4", 1024.5),
        ("mean", np.int8([127, 126]), "f2", 126.5),
    ],
)
def test_a_wide_out_widens_the_sum(name, values, dtype, expected):
    for out in np.zeros((), dtype), ol.zeros((), dtype):
        assert getattr(np, name)(ol.to_variable(values), out=out) is out
        assert out.item() == expected


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "pow", "matmul"])
@pytest.mark.parametrize("is_constant", [False, True])
def test_every_name_sees_the_values_and_their_gradient(name, is_constant):
    def run(operation):
        v, w = leaf(X), leaf(X.T / 2)
        results = [ol.to_variable(X, zero_copy=False) if is_constant else ol.sqrt(v)]
        earlier = (results[0] * w).sum()  # saves the values that are about to change
        x = getattr(operator, operation)(results[0], w)
        assert (x is results[0]) == (operation != name)
        (earlier + (x * x).sum()).backward()
        return x.tolist(), w.grad.tolist(), is_constant or v.grad.tolist()

    assert run("i" + name) == run(name)


def test_the_target_keeps_its_dtype_and_may_be_its_own_operand():
    w, total = leaf([1.0, 2]), ol.zeros((3, 2), "f4")
    total += w
    total *= total
    total.backward()
    assert (total.dtype, total.tolist(), w.grad.tolist()) == ("f4", [[1, 4]] * 3, [6, 12])


def test_a_view_whose_base_is_gone_can_be_updated():
    w = leaf(X)
    h = (w * 2).T[1]
    h += w[0]
    h.backward()
    assert (h.tolist(), w.grad.tolist()) == ([5, 10], [[1, 3], [0, 2]])


@pytest.mark.parametrize("update", [operator.iadd, operator.imatmul])
def test_memory_that_others_see_is_left_alone(update):
    w, array = leaf(X), X.copy()
    h, constant, exported = w * 1, ol.to_variable(X, zero_copy=False), w * 1
    view = exported.numpy()
    for target in h[:], h, constant.T, w[:2], exported, ol.to_variable(array):
        with pytest.raises(RuntimeError, match=r"x = x \+ y"):
            update(target, w)
    with pytest.raises(RuntimeError, match="no_grad"):
        update(w, h)
    for untouched in w, h, constant, view, array:
        assert untouched.tolist() == X.tolist()
    assert constant.stop_gradient


def test_rows_and_parts_are_not_rebound():
    w = leaf([1.0, 2])
    with pytest.raises(RuntimeError, match="view"):
        for row in ol.zeros((3, 2), "f8"):
            row += w
    part = w[:2]
    with pytest.raises(RuntimeError, match="gradient"):
        part -= 1


@pytest.mark.parametrize("update", [operator.iadd, operator.imul, operator.imatmul])
def test_an_operand_s_own_result_never_replaces_the_target(update):
    with pytest.raises(TypeError, match="csr_matrix"):
        update(ol.ones((2, 2)), need("scipy.sparse").csr_matrix(X))
