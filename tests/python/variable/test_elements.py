"""Single elements, and assignment through masks and index arrays."""

import copy
import operator
import pickle
import random as python_random
from collections import Counter

import numpy as np
import pytest
from gradient_checks import leaf
from support import NUMPY_DTYPES, need, random_layout, random_values

import onloan as ol
from onloan import to_variable

pytestmark = pytest.mark.usefixtures("no_leaks")


def test_elements_can_be_swapped_and_shuffled():
    v = to_variable(np.arange(8))
    v[0], v[1] = v[1], v[0]
    expected = v.tolist()
    assert expected[:2] == [1, 0]
    python_random.Random(1).shuffle(v)
    python_random.Random(1).shuffle(expected)
    assert v.tolist() == expected


@pytest.mark.parametrize(
    "read",
    [
        lambda m: m[1, -1],
        lambda m: m[1][2],
        lambda m: m[np.int8(1), np.int64(2)],
        lambda m: m[to_variable(1), to_variable([2])[0]],
        lambda m: m[np.array(1), np.array(2)],
        lambda m: m[1, 2, ...][()],
        lambda m: list(m[1])[2],
        lambda m: next(reversed(m[1])),
    ],
)
@pytest.mark.parametrize("needs_gradient", [False, True])
def test_every_way_to_an_element_gives_a_value(read, needs_gradient):
    m = to_variable(np.arange(6.0).reshape(2, 3))
    m.stop_gradient = not needs_gradient
    element = read(m)
    m.numpy()[...] = -1
    assert (element.item(), element.shape, hash(element)) == (5, (), hash(5))
    with pytest.raises(ValueError, match="read-only"), ol.no_grad():
        element.copy_(0)
    if needs_gradient:
        element.backward()
        assert m.grad.tolist() == [[0, 0, 0], [0, 0, 1]]


@pytest.mark.parametrize("dtype", ["?", "u1", "i8", "f2", "f4"])
def test_elements_count_as_their_values(dtype, random):
    labels = random_layout(random, random.integers(3, size=50).astype(dtype))
    counts = Counter(to_variable(labels))
    assert {key.item(): count for key, count in counts.items()} == Counter(labels.tolist())
    assert counts[1] == np.sum(labels == 1)


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, ol.Variable.detach, lambda e: pickle.loads(pickle.dumps(e))]
)
def test_an_element_stays_one(duplicate):
    assert {duplicate(to_variable([7])[0]): "found"}[7] == "found"


def test_a_nan_keeps_its_hash():
    element, keepers = ol.full(1, np.nan)[0], []
    table = {element: 1}
    keepers += [element.item() for _ in range(10)]
    assert table[element] == 1


@pytest.mark.parametrize("name", ["add", "sub", "mul", "pow", "and", "floordiv", "lshift"])
def test_an_in_place_operator_leaves_an_element_alone(name):
    update, v = getattr(operator, f"i{name}"), to_variable([5, 3])
    first = v[0]
    assert update(first, v[1]).item() == update(5, 3)
    assert (first.item(), v.tolist()) == (5, [5, 3])
    v[0] = update(v[0], 3)
    assert v.tolist() == [update(5, 3), 3]


def test_an_ellipsis_gives_a_view_and_so_does_an_integer_variable():
    m = ol.zeros((2, 2))
    m[0, 0, ...].copy_(1)
    m[to_variable([0, 3]).argmax()][:] = 2
    assert m.tolist() == [[1, 0], [2, 2]]


def test_an_element_is_no_leaf():
    with pytest.raises(ValueError, match="clone"):
        ol.ones(2)[0].stop_gradient = False


def outcome(write):
    try:
        write()
    except (OverflowError, TypeError, ValueError) as error:
        return type(error)
    return None


@pytest.mark.parametrize("dtype", NUMPY_DTYPES, ids=str)
def test_storing_one_element_is_like_any_assignment(dtype):
    integers = [
        sign * (2**bits + step)
        for bits in (0, 7, 8, 11, 15, 16, 24, 31, 32, 53, 63, 64)
        for step in (-1, 0, 1)
        for sign in (1, -1)
    ]
    floats = [0.1, -2.7, 65520.0, 1e39, np.inf, np.nan, 1 + 2**-11 + 2**-40]
    others = [True, 1j, dtype.type(1), np.float64(2.5), ol.ones(1, dtype)[0], ol.full(1, 2.5)[0]]
    for value in integers + floats + others:
        one, part, masked = (ol.zeros((2, 3), dtype) for _ in range(3))
        with np.errstate(over="ignore"):
            failure = outcome(lambda: operator.setitem(part, np.s_[1:, 2:], value))  # noqa: B023
            assert outcome(lambda: operator.setitem(one, (-1, 2), value)) is failure  # noqa: B023
            assert outcome(lambda: operator.setitem(masked, ([1], [2]), value)) is failure  # noqa: B023
        assert bytes(one) == bytes(part) == bytes(masked), value


@pytest.mark.parametrize(
    "key", [1, [1], np.array([False, True])], ids=["element", "indices", "mask"]
)
def test_a_store_follows_the_rules_of_writes(key):
    with pytest.raises(ValueError, match="read-only"):
        to_variable(b"ab")[key] = 1
    w, x = leaf(np.ones(2)), ol.ones(2, "f8")
    y = w * x
    for target, value in (w, 0.0), (x, w[0]):
        with pytest.raises(RuntimeError, match="gradient"):
            target[key] = value
    x[key] = 5.0
    with ol.no_grad():
        w[key] = 3.0
    y.backward()
    assert (x.tolist(), w.tolist(), w.grad.tolist()) == ([1, 5], [1, 3], [1, 1])

    queued = ol.empty(1 << 22, "u1").copy_(ol.ones(1, "u1"), non_blocking=True)
    queued[-2:][key] = 7
    assert (queued[-2].item(), queued[-1].item()) == (1, 7)


def test_assignment_through_arrays_agrees_with_numpy(random):
    for _ in range(300):
        array = random_layout(random, random_values(random, (4, 5, 3), "i4"))
        rows = random.permutation(4)[:3] - 4
        keys = [
            (array > 50,),
            (rows,),
            (rows, slice(1, None, 2), [2, 0, 1]),
            (..., random.random(3) < 0.5),
            (1, None, random.random((5, 3)) < 0.5),
            ([],),
        ]
        key, expected = keys[random.integers(len(keys))], array.copy()
        expected[key] = values = random_values(
            random, array[key].shape[random.integers(3) :], ">f8"
        )
        ours = tuple(to_variable(item) if isinstance(item, np.ndarray) else item for item in key)
        to_variable(array)[ours] = values
        np.testing.assert_array_equal(array, expected)


def test_masks_and_values_may_overlap_the_destination():
    v = to_variable([1, 2, 3, 0])
    v[v >= 0] = v[::-1]
    assert v.tolist() == [0, 3, 2, 1]
    v[v] = [9, 8, 7, 6]
    v[v > 7] += 10
    assert v.tolist() == [19, 6, 7, 18]


def test_masks_come_from_any_library():
    v = ol.zeros(3, "i8")
    v[need("pandas").Series([True, False, False])] = 1
    v[need("torch").tensor([2])] = need("torch").tensor([4])
    assert v.tolist() == [1, 0, 4]


@pytest.mark.parametrize(
    ("key", "value", "error"),
    [
        ([0, 3], 1, IndexError),
        ([True, False], 1, IndexError),
        ([0.5], 1, IndexError),
        ([0, 1], [1, 2, 3], ValueError),
        ([0, 1], np.ma.masked_less([1, -1], 0), (TypeError, ValueError)),
    ],
)
def test_a_bad_assignment_writes_nothing(key, value, error):
    v = ol.zeros(3)
    with pytest.raises(error):
        v[key] = value
    assert v.tolist() == [0, 0, 0]
