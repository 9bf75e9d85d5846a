"""The operators and methods that NumPy computes, and those that flatten and copy."""

import operator

import numpy as np
import pytest
from gradient_checks import leaf
from support import address, random_layout, random_values

import onloan as ol
from onloan import to_variable

pytestmark = pytest.mark.usefixtures("no_leaks")

OPERATORS = ["floordiv", "mod", "lshift", "rshift"]


def assert_same(variables, arrays):
    pairs = zip(variables, arrays, strict=True) if type(arrays) is tuple else [(variables, arrays)]
    for variable, array in pairs:
        assert not variable.is_borrowed
        assert not variable.readonly
        np.testing.assert_array_equal(variable.numpy(), array, strict=True)


@pytest.mark.parametrize("dtype", ["i2", "u1", "i8"])
@pytest.mark.parametrize("function", [divmod, *(getattr(operator, name) for name in OPERATORS)])
def test_operators(function, dtype, random):
    a = random_layout(random, random_values(random, (3, 4), dtype) + 1)
    b = np.array([1, 2, 3, 5], ">i4")
    for other in 3, np.int32(3), b, b.tolist():
        assert_same(function(to_variable(a), other), function(a, other))
        assert_same(function(other, to_variable(a)), function(other, a))
    assert_same(function(to_variable(a), to_variable(b)), function(a, b))
    assert_same(function(to_variable(a)[0, 0], to_variable(a)[1, 1]), function(a[0, 0], a[1, 1]))


@pytest.mark.parametrize("name", OPERATORS)
def test_in_place_operators_write(name):
    update, array = getattr(operator, f"i{name}"), np.array([7, -7, 20])
    v = to_variable(array)
    expected = update(array.copy(), 3)
    assert update(v, 3) is v
    assert array.tolist() == expected.tolist()
    with pytest.raises(TypeError):
        update(v, 2.5)
    with pytest.raises(ValueError, match="read-only"):
        update(to_variable(b"ab"), 2)
    with pytest.raises(TypeError, match="unsupported operand"):
        update(v, "text")


CALLS = {
    "any": lambda x: (x > 90).any(1),
    "all": lambda x: (x > 1).all(keepdims=True, where=x < 50),
    "std": lambda x: x.std(),
    "var": lambda x: x.var((0, 1), ddof=1),
    "prod": lambda x: x.prod(0, "f8"),
    "cumsum": lambda x: x.cumsum(axis=-1),
    "round": lambda x: x.round(1),
    "argmin": lambda x: x.argmin(1),
    "argsort": lambda x: x.argsort(0, kind="stable"),
    "nonzero": lambda x: (x > 50).nonzero(),
}


@pytest.mark.parametrize("dtype", ["f4", "i8"])
@pytest.mark.parametrize("name", CALLS)
def test_methods(name, dtype, random):
    a = random_layout(random, random_values(random, (3, 4), dtype))
    assert_same(CALLS[name](to_variable(a)), CALLS[name](a))


def test_out_is_written_and_returned():
    v, out, array = to_variable([1, 2]), ol.zeros(2, "i8"), np.zeros(2)
    assert v.cumsum(0, None, out) is out
    assert v.cumsum(out=array) is array
    assert out.tolist() == array.tolist() == [1, 3]
    with pytest.raises(TypeError, match="gradient"):
        v.cumsum(out=leaf(array))


def test_round():
    assert round(to_variable([0.5, 1.5, 2.26])).tolist() == [0, 2, 2]
    assert round(to_variable([2.26]), 1).tolist() == [2.3]
    assert round(to_variable([2.26])[0], ndigits=1).item() == 2.3
    assert list(range(round(leaf(np.array(2.5))))) == [0, 1]


@pytest.mark.parametrize(
    "call",
    [
        *(CALLS[name] for name in ("std", "var", "prod", "cumsum", "round")),
        round,
        lambda w: w // 2,
        lambda w: 2 % w,
        lambda w: np.ones(2) % w,
        lambda w: divmod(w.detach(), w)[1],
        lambda w: operator.imod(w, 2),
        lambda w: operator.imod(ol.ones((2, 2), "f8"), w),
    ],
)
def test_a_real_result_refuses_to_lose_a_gradient(call):
    w = leaf(np.full((2, 2), 3.0))
    with pytest.raises(TypeError, match="no gradient"):
        call(w)
    assert w.tolist() == [[3, 3], [3, 3]]
    with ol.no_grad():
        assert call(w).shape in ((), (2,), (2, 2))


def test_other_results_lose_none():
    w = leaf(np.array([2.0, 0, 1]))
    assert (w.any().item(), w.all().item(), w.argmin().item()) == (True, False, 1)
    assert (w.argsort().tolist(), w.nonzero()[0].tolist()) == ([1, 2, 0], [0, 2])


def test_reading_copies_no_saved_value_and_a_write_does():
    w, x = leaf(np.ones(2)), to_variable([5.0, 7.0])
    y, before = w * x, ol.memory.stats().copied
    assert (x % 4).tolist() == [1, 3]
    assert ol.memory.stats().copied == before
    x %= 4
    y.backward()
    assert w.grad.tolist() == [5, 7]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("name", ["flatten", "ravel", "copy"])
@pytest.mark.parametrize("layout", [np.copy, np.asfortranarray, lambda a: a[::-1]])
def test_flattening_and_copying_keep_the_gradient(layout, name, order):
    call, array = operator.methodcaller(name, order), layout(np.arange(6.0).reshape(2, 3))
    w = to_variable(array)
    w.stop_gradient = False
    result, expected = call(w), call(array)
    assert (result.tolist(), result.strides) == (expected.tolist(), expected.strides)
    assert (result.data_ptr() == address(array)) == np.shares_memory(array, expected)
    (result * expected).backward()
    assert w.grad.tolist() == array.tolist()
    with pytest.raises(ValueError, match="'C' or 'F'"):
        getattr(w, name)("K")
