"""What to_variable shares, copies and refuses."""

import array
import collections
import ctypes
import mmap
import sys
import types
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from support import (
    NUMPY_DTYPES,
    address,
    counts_memory,
    need,
    needs_long_double,
    random_layout,
    random_values,
    resident_bytes,
    run_python,
)

import onloan as ol
from onloan.dygraph import to_variable

pytestmark = pytest.mark.usefixtures("no_leaks")


def assert_holds(variable, expected):
    expected = np.asarray(expected)
    native = expected.astype(expected.dtype.newbyteorder("="))
    np.testing.assert_array_equal(variable.numpy(), native, strict=True)


def assert_shares(variable, source):
    assert variable.is_borrowed
    assert variable.data_ptr() == address(source)
    assert_holds(variable, source)


def test_writes_show_on_both_sides():
    a = np.zeros((2, 3), "f4")
    v = to_variable(a)
    a[0, 0], v[1, 2] = 1, 2
    assert v.tolist() == a.tolist() == [[1, 0, 0], [0, 0, 2]]
    assert (v.shape, v.strides, v.ndim, v.size, v.nbytes) == ((2, 3), (12, 4), 2, 6, 24)
    assert (v.dtype, v.place, v.readonly) == (np.float32, ol.CPUPlace(), False)


SHARED = {
    "reversed channels": lambda: np.arange(48, dtype="u1").reshape(4, 4, 3)[..., ::-1],
    "reversed axis of length 1": lambda: np.ones((1, 5), "f4")[::-1],
    "Fortran order": lambda: np.asfortranarray(np.arange(6.0).reshape(2, 3)),
    "zero strides": lambda: np.broadcast_to(np.arange(3), (4, 3)),
    "overlapping": lambda: np.lib.stride_tricks.sliding_window_view(np.arange(9), 3),
    "rank 0": lambda: np.full((), 2.5),
    "empty": lambda: np.empty((3, 0, 5)),
    "empty, unaligned and swapped": lambda: np.zeros(41, "u1")[1:].view(">f8")[:0],
    "odd stride on an axis of length 1": lambda: np.zeros(6, "f4,u1")["f0"][:1],
    "uint16": lambda: np.array([3, 500], "u2"),
    "a subclass": lambda: np.arange(4).view(np.recarray),
    **{f"offset {k}": lambda k=k: np.arange(300, dtype="f4")[k:] for k in range(16)},
    **{f"type code {c}": lambda c=c: np.zeros(3, c) for c in "lqLQiI"},
}


@pytest.mark.parametrize("case", SHARED)
def test_shared_layouts(case):
    a = SHARED[case]()
    copied = ol.memory.stats().copied
    assert_shares(to_variable(a), a)
    assert_shares(to_variable(a, zero_copy=True), a)
    assert ol.memory.stats().copied == copied
    assert_holds(to_variable(a).clone(), a)


def test_axes_of_length_one_do_not_break_contiguity():
    v = to_variable(np.ones((1, 5), "f4")[::-1])
    assert v.is_contiguous()
    assert v.contiguous() is v


@pytest.mark.parametrize(
    ("make", "obstacle"),
    [
        (lambda: np.zeros(6, "u1,f4")["f1"], r"stride.*\(5,\)"),
        (lambda: np.zeros(41, "u1")[1:].view("f8"), "alignment"),
        (lambda: np.zeros(2, ">i4"), "byte order"),
        (lambda: np.zeros(2, ">c8"), "byte order"),
    ],
)
def test_layouts_that_need_a_copy(make, obstacle):
    a = make()
    a[:2] = 258, 7
    v = to_variable(a)
    assert not v.is_borrowed
    assert_holds(v, a)
    with pytest.raises(ValueError, match=f"{obstacle}.*zero_copy=None"):
        to_variable(a, zero_copy=True)


def test_zero_copy_false_gives_aligned_c_order():
    a = np.arange(12.0).reshape(3, 4).T
    a.flags.writeable = False
    v = to_variable(a, zero_copy=False)
    assert_holds(v, a)
    assert (v.is_borrowed, v.readonly, v.strides, v.data_ptr() % 64) == (False, False, (24, 8), 0)


def test_dtype_converts_only_when_it_differs():
    a = np.array([1.5, 2.5])
    assert_shares(to_variable(a, dtype="float64"), a)
    assert_holds(to_variable(a, dtype=np.float32), a.astype("f4"))
    with pytest.raises(ValueError, match=r"dtype.*float64.*float32"):
        to_variable(a, dtype="f4", zero_copy=True)
    with pytest.raises(TypeError, match="complex"):
        to_variable(a * 1j, dtype="f8")


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu"])
def test_ml_dtypes(name):
    a = np.array([1, 2, 4], getattr(need("ml_dtypes"), name))
    v = to_variable(a)
    assert (v.dtype, address(np.asarray(v)), v.tolist()) == (a.dtype, address(a), [1, 2, 4])
    assert to_variable([1.0, 2.0, 4.0], dtype=name).numpy().tobytes() == a.tobytes()


@pytest.mark.parametrize(
    "dtype",
    [
        "O",
        "U3",
        "S2",
        "M8[s]",
        "m8[s]",
        "u1,f4",
        "V4",
        *(pytest.param(code, marks=needs_long_double) for code in "gG"),
    ],
)
def test_unsupported_dtypes_are_named(dtype):
    a = np.zeros(2, dtype)
    references = sys.getrefcount(a)
    with pytest.raises(TypeError) as caught:
        to_variable(a, freeze=True)
    assert str(a.dtype) in str(caught.value)
    assert (sys.getrefcount(a), a.flags.writeable) == (references, True)


class Converts:
    def __init__(self, make):
        self.make = make

    def __array__(self, dtype=None, copy=None):
        return self.make()


MASKED = np.ma.masked_less([4.0, -1.0], 0)


@pytest.mark.parametrize(
    "value",
    [
        MASKED,
        [MASKED],
        ([[1.0, 2.0]], [MASKED]),
        [1.0, np.ma.masked],
        collections.deque([MASKED]),
        memoryview(MASKED),
        Converts(lambda: MASKED),
        [Converts(lambda: MASKED)],
        [types.SimpleNamespace(__array__=Converts(lambda: MASKED).__array__)],
    ],
)
def test_masked_arrays_are_refused_by_every_route(value):
    for route in (to_variable, ol.zeros((1, 2)).copy_, ol.zeros_like, lambda x: ol.full(2, x)):
        with pytest.raises(TypeError, match=r"\.filled\(value\)"):
            route(value)


@pytest.mark.parametrize(
    "value",
    [
        *(2.5, 3, True, 1j, np.float16(2), 2**63, [], [[], []], [1, 2.5], [2.5, 1], [1, True]),
        *([[1.0, 2.0], (3.0, 4.0)], [[1], [2**62]], range(4), collections.deque([1, 2])),
        [np.ones(2, "f4"), np.zeros(2, "f4")],
    ],
    ids=repr,
)
def test_python_values_get_numpys_dtype_and_rank(value):
    v = to_variable(value)
    assert_holds(v, value)
    assert not v.is_borrowed
    with pytest.raises(ValueError, match="zero_copy=None"):
        to_variable(value, zero_copy=True)


def test_a_list_of_variables():
    assert to_variable([ol.ones(2), ol.zeros(2)]).tolist() == [[1, 1], [0, 0]]
    assert to_variable([ol.full((), 1.5), ol.full((), 2.5)]).tolist() == [1.5, 2.5]


def test_bad_python_values():
    endless = []
    endless += [endless, endless]
    for ragged in ([[1.0, 2.0], [3.0]], [1.0, [2.0]], [[1], 2], endless):
        with pytest.raises(ValueError, match=r"sequence|dimension"):
            to_variable(ragged)
    for unfit in ("12", {"a": 1}, ["a"], np.datetime64("2020")):
        with pytest.raises(TypeError, match="not supported"):
            to_variable(unfit)


def test_python_numbers_must_fit_the_dtype():
    assert to_variable([0, 255], dtype="u1").tolist() == [0, 255]
    assert to_variable(2**70, dtype="f8").item() == 2.0**70
    for unfit in ([256], [[-1]], 300):
        with pytest.raises(OverflowError):
            to_variable(unfit, dtype="u1")


def test_a_dtype_takes_numbers_that_numpy_keeps_as_objects():
    numbers = [[2**70, 0.5], [Fraction(1, 4), Decimal(3)]]
    assert to_variable(numbers, dtype="f8").tolist() == [[2.0**70, 0.5], [0.25, 3]]
    with pytest.raises(OverflowError):
        to_variable([1, 2**64], dtype="u8")
    assert to_variable([2**70, None], dtype="f8", fill=0).tolist() == [2.0**70, 0]
    with pytest.raises(OverflowError):
        to_variable(2**70)


def test_an_object_with_items_and_no_length_is_not_iterated():
    class Stream:
        def __getitem__(self, index):
            raise AssertionError("this could go on for ever")

    for value in (Stream(), [Stream()]):
        with pytest.raises(TypeError, match="not supported"):
            to_variable(value)


def test_a_closed_buffer_is_refused_in_its_own_words():
    view, mapping = memoryview(b"ab"), mmap.mmap(-1, 8)
    view.release()
    mapping.close()
    for closed in (view, mapping):
        with pytest.raises(ValueError, match=r"released|closed"):
            to_variable(closed)


def test_a_bad_name_does_not_use_up_a_capsule():
    capsule = np.arange(3).__dlpack__()
    with pytest.raises(TypeError, match="name"):
        to_variable(capsule, name=5)
    assert to_variable(capsule).tolist() == [0, 1, 2]


def test_zero_copy_refuses_a_copy_that_no_array_owns():
    pyarrow, image = need("pyarrow"), need("PIL.Image")
    for value in (pyarrow.chunked_array([[1, 2], [3]]), image.new("L", (3, 2), 7)):
        assert to_variable(value).tolist() == np.asarray(value).tolist()
        with pytest.raises(ol.CopyNeededError):
            to_variable(value, zero_copy=True)
    whole = pyarrow.chunked_array([[1, 2, 3]])
    assert to_variable(whole, zero_copy=True).data_ptr() == whole.chunk(0).buffers()[1].address


def test_buffer_producers_are_shared():
    for producer in (bytearray(2), array.array("f", [0, 0]), (ctypes.c_int16 * 2)()):
        v = to_variable(producer, zero_copy=True)
        v[1] = 5
        assert producer[1] == 5
    assert to_variable(memoryview(b"abcdef")[::-2]).tolist() == list(b"fdb")
    assert to_variable(b"ab").readonly


def test_array_protocols():
    a = np.arange(4.0)
    assert_shares(to_variable(Converts(lambda: a[1:]), zero_copy=True), a[1:])
    assert_holds(to_variable(Converts(a.copy)), a)
    with pytest.raises(ValueError, match="zero_copy=None"):
        to_variable(Converts(a.copy), zero_copy=True)


def test_a_variable_passes_through():
    v = ol.ones(3)
    renamed = to_variable(v, "other")
    assert to_variable(v) is v
    assert (renamed.name, renamed.data_ptr()) == ("other", v.data_ptr())
    assert v.name != "other"
    assert to_variable(v, zero_copy=False).data_ptr() != v.data_ptr()
    assert to_variable(v, dtype="i2").dtype == np.int16


def test_read_only_memory_stays_so(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros(8, "f4"))
    for a in (np.load(tmp_path / "a.npy", mmap_mode="r"), np.frombuffer(bytes(32), "f4")):
        v = to_variable(a)
        assert_shares(v, a)
        for target in (v, v[2:], v.reshape(2, 4).T, v.numpy(), to_variable(v.numpy())):
            with pytest.raises(ValueError, match="read-only"):
                target[0] = 1
        with pytest.raises(ValueError, match="WRITEABLE"):
            v.numpy().flags.writeable = True
        assert memoryview(v).readonly
        assert not a.any()


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"name": 3}, TypeError, "name must be a str"),
        ({"dtype": "U2"}, TypeError, "U2"),
        ({"dtype": "f4", "zero_copy": True}, ValueError, "dtype"),
        ({"place": "cpu"}, TypeError, "CPUPlace"),
        ({"zero_copy": "float32"}, TypeError, "zero_copy must be True or False, not 'float32'"),
        ({"non_blocking": np.float32}, TypeError, "non_blocking must be True or False"),
        ({"colour": 1}, TypeError, "colour"),
        ({"value": 1}, TypeError, "multiple values"),
    ],
)
def test_a_failed_call_changes_nothing(arguments, error, words):
    a = np.zeros(4)
    before = sys.getrefcount(a), ol.memory.stats().live_borrows
    with pytest.raises(error, match=words):
        to_variable(a, freeze=True, **arguments)
    assert (sys.getrefcount(a), ol.memory.stats().live_borrows) == before
    assert a.flags.writeable


def test_a_dtype_in_the_place_of_the_name_is_refused():
    a = np.ones(2)
    with pytest.raises(TypeError, match="write dtype='float32', or name='float32'"):
        to_variable(a, "float32")
    assert to_variable(a, name="float32").name == "float32"
    assert to_variable(a, "b", np.True_).name == "b"


def scatter(random, values):
    """The values at a random address, with random strides in bytes."""
    itemsize = values.itemsize
    strides, step = [0] * values.ndim, itemsize
    for axis in random.permutation(values.ndim):
        step += int(random.choice([0, 0, 0, itemsize, 1, 2]))
        strides[axis] = step
        step *= max(values.shape[axis], 1)
    offset = int(random.choice([0, 0, 0, 1, 2, 4, 8]))
    result = np.ndarray(values.shape, values.dtype, np.zeros(step + 8, "u1"), offset, strides)
    result[...] = values
    return result


def test_random_dtypes_and_layouts(random):
    outcomes = collections.Counter()
    for _ in range(4000):
        dtype = NUMPY_DTYPES[random.integers(len(NUMPY_DTYPES))]
        shape = tuple(random.choice([0, 1, 1, 2, 3, 5, 7], random.integers(5)))
        values = random_values(random, shape, dtype.newbyteorder(random.choice(list("===S"))))
        a = random.choice([scatter, random_layout])(random, values)
        whole = all(n == 1 or s % a.itemsize == 0 for n, s in zip(shape, a.strides, strict=True))
        can_share = a.size == 0 or (
            a.dtype.isnative and whole and address(a) % dtype.alignment == 0
        )
        v = to_variable(a)
        assert_holds(v, values)
        assert v.is_borrowed == can_share == (v.data_ptr() == address(a))
        assert all(stride % a.itemsize == 0 for stride in v.strides)
        outcomes[can_share] += 1
    assert min(outcomes[True], outcomes[False]) > 500


@pytest.mark.uninstrumented
def test_borrowing_a_gibibyte_touches_no_page():
    a = np.zeros((2**14, 2**14), "f4")
    before = resident_bytes()
    v = to_variable(a)
    assert (v.T.numpy().nbytes, v.is_borrowed) == (2**30, True)
    assert resident_bytes() - before < 2**24  # the rest of the process may take a huge page


@pytest.mark.uninstrumented
@counts_memory
def test_ten_million_borrows_leave_nothing():
    # Apart, since other libraries' threads and the kernel's huge pages change this process's size.
    run_python("""
        import sys
        import psutil

        def resident_kibibytes():
            return psutil.Process().memory_info().rss >> 10

        a = np.zeros((4, 4), "f4")
        view = a[1:]
        watched = (a, view, a.dtype, ol.Variable)
        references, resident = [sys.getrefcount(x) for x in watched], resident_kibibytes()
        for _ in range(5_000_000):
            ol.to_variable(a)
            ol.to_variable(view).numpy()
        assert [sys.getrefcount(x) for x in watched] == references
        assert resident_kibibytes() - resident < 1024
    """)
