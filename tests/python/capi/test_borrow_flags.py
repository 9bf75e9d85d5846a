"""ol_tensor_from_python_with."""

import extensions
import numpy as np
import pytest
from support import address, need

import onloan as ol

pytestmark = pytest.mark.usefixtures("no_leaks")

FROZEN, CONSTANT, FOR_CALL, EXACT = 1, 2, 4, 8
ALWAYS = 2


@pytest.fixture
def probe():
    return extensions.probe()


class Subclass(np.ndarray):
    pass


@pytest.mark.parametrize("kind", [np.ndarray, Subclass])
@pytest.mark.parametrize("flags", [FROZEN, FROZEN | EXACT | CONSTANT])
def test_a_frozen_array_refuses_writes_until_it_is_released(probe, kind, flags):
    array = np.ones(3, "f4").view(kind)
    held = probe.take(array, dtype="float32", flags=flags)
    assert held.data_ptr() == address(array)
    with pytest.raises(ValueError, match="read-only"):
        array[0] = 2
    del held
    array[0] = 2


def test_a_copy_leaves_nothing_frozen(probe):
    array = np.ones((2, 3), "f4").T
    for options in {"dtype": "float64"}, {"c_order": True}, {"copy": ALWAYS}:
        copy = probe.take(array, flags=FROZEN, **options)
        assert array.flags.writeable and copy.data_ptr() != address(array)


def test_what_cant_be_frozen_is_refused_unless_it_is_copied_or_read_only(probe):
    for value in bytearray(3), ol.ones(3):
        with pytest.raises(TypeError, match="no flag to clear"):
            probe.take(value, flags=FROZEN)
        assert probe.take(value, copy=ALWAYS, flags=FROZEN).shape == (3,)
    for value in b"\1\2", [1, 2]:
        assert probe.take(value, flags=FROZEN).tolist() == [1, 2]


def test_a_constant_shares_the_memory_and_leaves_the_graph(probe):
    weight = ol.ones(3)
    weight.stop_gradient = False
    assert not probe.take(weight).stop_gradient
    for dtype in "float32", "float64":
        assert probe.take(weight, dtype=dtype, flags=CONSTANT).stop_gradient
    tensor = need("torch").ones(3, requires_grad=True) * 2
    with pytest.raises(RuntimeError, match="requires grad"):
        probe.take(tensor)
    assert probe.address_with(tensor, CONSTANT | FOR_CALL) == tensor.data_ptr()
    assert probe.take(tensor, flags=CONSTANT).tolist() == [2, 2, 2] and tensor.requires_grad


def test_a_borrow_for_the_call_leaves_a_torch_tensor_resizable(probe):
    tensor = need("torch").ones(3)
    assert probe.address_with(tensor, FOR_CALL) == tensor.data_ptr()
    with pytest.raises(ValueError, match="rank 2"):
        probe.take(tensor, ndim=2, writable=True)
    assert tensor.resize_(1000).shape == (1000,)


@pytest.mark.parametrize("ndarray", [False, True])
def test_one_that_is_returned_to_python_is_pinned_after_all(probe, ndarray):
    tensor = need("torch").ones(3)
    result = probe.take(tensor, flags=FOR_CALL, ndarray=ndarray)
    with pytest.raises(RuntimeError, match="not resizable"):
        tensor.resize_(1000)
    assert result.tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (np.float32([1, 0.5]), "int64"),
        (np.array([0.5], ">f8"), "uint8"),
        ([2.0**63 * 4], "int64"),
        (np.int8([2]), "bool"),
        ([1j], "bool"),
        (np.int16([2049]), "float16"),
        ([2**53 + 1], "float64"),
        (np.uint64([2**63 + 1]), "complex128"),
    ],
)
def test_an_exact_conversion_refuses_to_change_a_value(probe, value, dtype):
    with pytest.raises((ValueError, OverflowError), match=r"would change|fit|out of"):
        probe.take(value, dtype=dtype, flags=EXACT)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (np.array([0.5], object), "int64"),
        (np.array([2], object), "bool"),
        (np.array([2**24 + 1], object), "float32"),
        ([2**70 + 1], "float64"),
        (np.array([2.0**63]), "int64"),
        (np.array([2.0**64]), "uint64"),
        (np.array([2**63 - 1]), "float64"),
        (np.uint64([2**64 - 1]), "float32"),
    ],
)
def test_also_among_objects_and_at_the_ends_of_64_bits(probe, value, dtype):
    with pytest.raises(ValueError, match="would change"):
        probe.take(value, dtype=dtype, flags=EXACT)


def test_and_takes_the_rest(probe):
    for value, dtype in ([2.0, -0.0], "int8"), ([0, 1], "bool"), ([2**53], "float64"), ([], "int8"):
        assert probe.take(value, dtype=dtype, flags=EXACT).tolist() == value
    assert probe.take([0.1], dtype="float32", flags=EXACT).item() == np.float32(0.1)
    assert probe.take(np.array([3], object), dtype="int8", flags=EXACT).item() == 3
    with pytest.raises(OverflowError):
        probe.take(np.int64([-1]), dtype="uint64", flags=EXACT)


def test_an_unknown_flag_is_refused(probe):
    with pytest.raises(ValueError, match="no set of OL_BORROW flags"):
        probe.take([1], flags=16)
