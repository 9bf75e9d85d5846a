"""DLPack in both directions with the real libraries, for every dtype that each shares with us."""

import copy
import gc
import importlib.util
import io
import mmap
import pickle
import weakref

import numpy as np
import pytest
from dlpack_structs import Producer
from support import (
    NUMPY_DTYPES,
    address,
    need,
    needs_shared_place,
    random_layout,
    random_values,
    run_python,
)

import onloan as ol
from onloan.data import batches

pytestmark = pytest.mark.usefixtures("no_leaks")

PLAIN = [dtype.name for dtype in NUMPY_DTYPES]
TORCH_FLOAT8 = [f"float8_{kind}" for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")]
EVERY = [*PLAIN, "bfloat16", *TORCH_FLOAT8, "float8_e3m4", "float8_e4m3", "float8_e4m3b11fnuz"]


@pytest.fixture
def torch():
    return need("torch")


def can_protect(torch):
    return hasattr(torch.UntypedStorage, "_swap_data_ptr_")


@pytest.fixture
def shares_by_default(torch):
    if not can_protect(torch):
        pytest.skip("this torch's tensors are copied by default")


def sample(random, name):
    dtype = name if name in PLAIN else getattr(need("ml_dtypes"), name)
    return (random_values(random, (3, 4), "f4") / 8 + 1).astype(dtype)


def assert_shares(variable, array):
    assert (variable.data_ptr(), variable.dtype) == (address(array), array.dtype)
    assert (variable.shape, variable.strides) == (array.shape, array.strides)


def run_apart(package, code):
    """For libraries that start threads or take over signals, which would disturb other tests."""
    if not importlib.util.find_spec(package):
        need(package)
    run_python(code, env={"JAX_ENABLE_X64": "1", "JAX_PLATFORMS": "cpu"})


@pytest.mark.parametrize("name", [*PLAIN, "bfloat16", *TORCH_FLOAT8])
@pytest.mark.usefixtures("shares_by_default")
def test_torch_shares_every_dtype(torch, random, name):
    array = sample(random, name).T
    tensor = torch.from_dlpack(ol.to_variable(array))
    assert (tensor.data_ptr(), tensor.dtype) == (address(array), getattr(torch, name))
    assert tensor.to(torch.complex128).tolist() == array.astype("c16").tolist()
    assert_shares(ol.to_variable(tensor), array)
    for given in tensor, Producer(tensor.__dlpack__), torch.to_dlpack(tensor):
        assert_shares(ol.from_dlpack(given), array)


def test_torch_reads_any_layout_and_the_process_lives(torch, random):
    for shape in [(), (0, 2), (1, 5), *[(2, 3, 4)] * 20]:
        array = random_layout(random, random_values(random, shape, "f4"))
        assert torch.from_dlpack(ol.to_variable(array)).tolist() == array.tolist()


@pytest.mark.usefixtures("shares_by_default")
def test_writes_and_lifetimes_cross_to_torch_and_back(torch):
    array = np.zeros(4)
    owner, tensor = weakref.ref(array), torch.from_dlpack(ol.to_variable(array))
    variable = ol.from_dlpack(tensor[1:])
    tensor[0], variable[0] = 1, 2
    assert array.tolist() == [1, 2, 0, 0]
    del array, tensor
    assert owner() is not None
    del variable
    assert owner() is None


def test_any_torch_shares_on_request_and_copies_what_it_cannot_protect(torch):
    tensor = torch.arange(4.0)
    assert ol.to_variable(tensor).is_borrowed == can_protect(torch)
    for variable in ol.to_variable(tensor, zero_copy=True), ol.from_dlpack(tensor, copy=False):
        assert variable.data_ptr() == tensor.data_ptr()
    with pytest.raises(RuntimeError, match="not resizable"):
        tensor.resize_(1 << 20)


class Forwarding:
    def __init__(self, tensor):
        self.tensor = tensor

    def __getattr__(self, name):
        return getattr(self.tensor, name)


@pytest.mark.parametrize("wrap", [lambda tensor: tensor, Forwarding])
@pytest.mark.usefixtures("shares_by_default")
def test_the_memory_outlives_a_torch_tensor_that_is_given_other_memory(torch, wrap):
    array = np.arange(4.0)
    owner, tensor = weakref.ref(array), torch.from_numpy(array)
    variable = ol.from_dlpack(wrap(tensor))
    del array
    tensor.data = tensor.half()
    assert owner() is not None
    assert variable.tolist() == [0, 1, 2, 3]
    del variable
    assert owner() is None


TORCH_ROUTES = {
    "to_variable": ol.to_variable,
    "from_dlpack": ol.from_dlpack,
    "a view": lambda tensor: ol.to_variable(tensor[:]),
    "a proxy": lambda tensor: ol.from_dlpack(Forwarding(tensor)),
    "its array": lambda tensor: ol.to_variable(tensor.numpy()[:]),
}


@pytest.mark.parametrize("route", TORCH_ROUTES)
@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.usefixtures("shares_by_default")
def test_a_borrowed_torch_storage_cannot_resize(torch, route, shared):
    tensor = torch.arange(4.0).share_memory_() if shared else torch.arange(4.0)
    variable = TORCH_ROUTES[route](tensor)
    for resize in tensor[:].resize_, tensor.untyped_storage().resize_:
        with pytest.raises(RuntimeError, match="not resizable"):
            resize(1 << 20)
    tensor[0] = 7
    assert (variable.tolist(), tensor.is_shared()) == ([7, 1, 2, 3], shared)


@pytest.mark.parametrize("route", TORCH_ROUTES)
@pytest.mark.usefixtures("shares_by_default")
def test_the_memory_outlives_share_memory_and_no_longer(torch, route):
    array = np.arange(4.0)
    owner, tensor = weakref.ref(array), torch.from_numpy(array)
    del array
    TORCH_ROUTES[route](tensor)
    gc.collect()
    before = TORCH_ROUTES[route](tensor)
    tensor.share_memory_()
    assert (owner() is None, before.tolist()) == (False, [0, 1, 2, 3])
    after = TORCH_ROUTES[route](tensor)
    assert after.data_ptr() == tensor.data_ptr()
    del before, after
    assert owner() is None
    after = TORCH_ROUTES[route](tensor)
    del tensor
    assert after.tolist() == [0, 1, 2, 3]


def tensor_that_unmaps(torch, dtype):
    """Rows of 0 and 1, and their values. A read of this memory once it is freed would crash."""
    values = (np.arange(4096).reshape(64, 64) % 3 == 0).astype(dtype)
    array = np.frombuffer(mmap.mmap(-1, values.nbytes), dtype).reshape(values.shape)
    array[:] = values
    return torch.from_numpy(array), values


@pytest.mark.parametrize("dtype", ["bool", "float32"])
@pytest.mark.parametrize("route", ["to_variable", "from_dlpack", "a view", "a proxy"])
def test_no_torch_frees_a_tensor_that_came_in_by_default(torch, route, dtype):
    tensor, values = tensor_that_unmaps(torch, dtype)
    variable = TORCH_ROUTES[route](tensor)
    tensor.share_memory_()
    np.testing.assert_array_equal(variable.numpy(), values, strict=True)


@pytest.mark.parametrize("dtype", ["bool", "float32"])
def test_no_torch_frees_the_data_of_an_epoch(torch, dtype):
    tensor, values = tensor_that_unmaps(torch, dtype)
    epoch = iter(batches(tensor, 8, output="numpy"))
    first = next(epoch)
    tensor.share_memory_()
    np.testing.assert_array_equal(np.concatenate([first, *epoch]), values, strict=True)


@needs_shared_place
def test_no_torch_frees_a_tensor_that_came_back_to_shared_place(torch):
    tensor = torch.from_dlpack(ol.to_variable(np.ones(1000), place=ol.SharedPlace()))
    variable = ol.to_variable(tensor, place=ol.SharedPlace())
    tensor.share_memory_()
    others = [ol.to_variable(np.zeros(1000), place=ol.SharedPlace()) for _ in range(70)]
    assert variable.data_ptr() not in [other.data_ptr() for other in others]
    assert variable.tolist() == [1] * 1000


@pytest.mark.usefixtures("shares_by_default")
def test_a_borrowed_torch_tensor_still_works_as_one(torch):
    tensor, file = torch.arange(4.0).bfloat16(), io.BytesIO()
    variable = ol.to_variable(tensor)
    torch.save(tensor, file)
    file.seek(0)
    for clone in copy.deepcopy(tensor), pickle.loads(pickle.dumps(tensor)), torch.load(file):
        assert clone.tolist() == [0, 1, 2, 3]
    assert copy.deepcopy(tensor).resize_(8).shape == (8,)
    torch.add(tensor, 1, out=tensor)
    assert variable.astype("f4").tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("hooked", [False, True])
def test_a_torch_tensor_that_keeps_its_variable_is_collected(torch, hooked):
    class Hooked(torch.Tensor):
        @classmethod
        def __torch_function__(cls, *arguments, **keywords):
            return super().__torch_function__(*arguments, **keywords)

    array = np.arange(4.0)
    owner, tensor = weakref.ref(array), torch.from_numpy(array)
    if hooked:
        tensor = tensor.as_subclass(Hooked)
    tensor.cached = ol.to_variable(tensor)
    del array, tensor
    gc.collect()
    assert owner() is None


@pytest.mark.usefixtures("shares_by_default")
def test_a_torch_subclass_may_export_other_memory_than_its_own(torch):
    class Doubling(torch.Tensor):
        def __dlpack__(self, **options):
            array = self.numpy() * 2
            owners.append(weakref.ref(array))
            return torch.from_numpy(array).__dlpack__(**options)

    owners = []
    variable = ol.from_dlpack(torch.arange(3.0).as_subclass(Doubling))
    assert (owners[0]() is None, variable.tolist()) == (False, [0, 2, 4])


def test_a_torch_storage_is_writable_through_a_capsule_that_cannot_say_so(torch):
    class Old(torch.Tensor):
        def __dlpack__(self, stream=None):
            return torch.utils.dlpack.to_dlpack(self)

    class Foreign(torch.Tensor):
        def __dlpack__(self, stream=None):
            return torch.utils.dlpack.to_dlpack(torch.ones(3))

    for size in 0, 3:
        for tensor in torch.zeros(size), torch.zeros(size).as_subclass(Old):
            ol.from_dlpack(tensor, copy=False)[...] = 1
            shared = ol.to_variable(tensor, zero_copy=True)
            shared += 1
            assert tensor.tolist() == [2] * size
    assert ol.from_dlpack(torch.zeros(3).as_subclass(Foreign), copy=False).readonly
    assert ol.from_dlpack(torch.utils.dlpack.to_dlpack(torch.zeros(3))).readonly


@pytest.mark.usefixtures("shares_by_default")
def test_a_long_chain_through_torch_is_released_without_overflowing_the_stack(torch):
    variable = ol.ones(2)
    for _ in range(50_000):
        variable = ol.from_dlpack(torch.from_dlpack(variable.to_dlpack_for_write()))
    assert variable.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda torch, z: z.conj(), "conjugate"),
        (lambda torch, z: z.conj().imag, "resolve_neg"),
        (lambda torch, z: torch.nn.Parameter(z.conj().imag, requires_grad=False), "resolve_neg"),
        (lambda torch, z: Forwarding(z.conj().imag), "resolve_neg"),
        (lambda torch, z: z.real.clone().requires_grad_(), "require gradient"),
        (lambda torch, z: torch.nn.Parameter(z), "require gradient"),
        (lambda torch, z: z.to_sparse(), "to_dense"),
    ],
)
def test_torch_tensors_whose_memory_would_mislead_are_refused(torch, make, words):
    tensor = make(torch, torch.tensor([1 + 2j, 3 - 4j]))
    with pytest.raises(BufferError if can_protect(torch) else Exception, match=words):
        ol.from_dlpack(tensor)
    with pytest.raises((BufferError, RuntimeError, TypeError)):
        ol.to_variable(tensor)


def test_torch_tensors_without_memory_are_refused(torch):
    for tensor in torch.ones(2, device="meta"), torch._efficientzerotensor(2):
        with pytest.raises(BufferError if can_protect(torch) else (BufferError, RuntimeError)):
            ol.from_dlpack(tensor)


@pytest.mark.usefixtures("shares_by_default")
def test_torch_views_and_frozen_parameters_are_shared(torch):
    base = torch.arange(12.0).reshape(3, 4)
    frozen = torch.nn.Parameter(base, requires_grad=False)
    for tensor in base[1:, ::2], base[1].expand(2, 4), base[2, 3], base[:0], frozen:
        variable = ol.from_dlpack(tensor)
        assert (variable.shape, variable.tolist()) == (tensor.shape, tensor.tolist())
        assert variable.data_ptr() == tensor.data_ptr()


def test_jax():
    run_apart(
        "jax",
        f"""
        import jax.numpy as jnp, pytest

        for name in {EVERY}:
            values = np.arange(1, 7).reshape(2, 3).astype(getattr(jnp, name).dtype)
            ours = ol.to_variable(values, zero_copy=False)
            theirs = jnp.from_dlpack(ours)
            assert theirs.dtype == values.dtype and np.array_equal(theirs, values), name
            assert theirs.unsafe_buffer_pointer() == ours.data_ptr(), name
            native = jnp.array(values)
            for back in ol.from_dlpack(native), ol.to_variable(native):
                assert back.dtype == values.dtype and np.array_equal(back.numpy(), values), name
                assert back.data_ptr() == native.unsafe_buffer_pointer(), name

        with pytest.raises(ValueError, match="read-only"):
            ol.from_dlpack(native)[0] = 1
        for odd in np.frombuffer(bytes(range(8)), "u1"), np.arange(8)[::-1]:
            assert jnp.from_dlpack(ol.to_variable(odd)).tolist() == odd.tolist()
        """,
    )


def test_paddle():
    names = [name for name in PLAIN if name not in ("uint16", "uint32", "uint64")]
    run_apart(
        "paddle",
        f"""
        import ml_dtypes, paddle, pytest

        for name in {[*names, "bfloat16", "float8_e4m3fn", "float8_e5m2"]}:
            values = np.arange(1, 7).reshape(2, 3).astype(name)
            ours = ol.to_variable(values)
            theirs = paddle.from_dlpack(ours)
            assert theirs.dtype == getattr(paddle, name), name
            assert theirs.data_ptr() == ours.data_ptr(), name
            for back in ol.from_dlpack(theirs), ol.to_variable(theirs):
                assert back.dtype == values.dtype and np.array_equal(back.numpy(), values), name
                assert back.data_ptr() == ours.data_ptr(), name

        native = paddle.arange(6, dtype="float32").reshape([2, 3])[:, 1:]
        assert ol.from_dlpack(native).tolist() == native.tolist()
        import gc
        cyclic = paddle.ones([4])
        borrows = ol.memory.stats().live_borrows
        cyclic.cached = ol.to_variable(cyclic)
        del cyclic
        gc.collect()
        assert ol.memory.stats().live_borrows == borrows
        with pytest.raises(BufferError, match="gradient"):
            ol.from_dlpack(paddle.to_tensor([1.0], stop_gradient=False))
        """,
    )


@pytest.mark.parametrize("name", [name for name in PLAIN if np.dtype(name).kind in "iuf"])
def test_pyarrow_shares_every_dtype(random, name):
    pyarrow = need("pyarrow")
    array = sample(random, name)
    column = pyarrow.array(array.ravel())[2:]
    for variable in ol.from_dlpack(column), ol.to_variable(column):
        assert_shares(variable, array.ravel()[2:])
        assert variable.readonly
    if not hasattr(pyarrow.Tensor, "from_dlpack"):
        pytest.skip("this PyArrow's tensors don't speak DLPack")
    tensor = pyarrow.Tensor.from_dlpack(ol.to_variable(array))
    assert_shares(ol.to_variable(tensor.to_numpy()), array)
    assert_shares(ol.from_dlpack(tensor), array)


def test_pyarrow_columns_that_refuse_dlpack_go_through_numpy():
    pyarrow = need("pyarrow")
    assert ol.to_variable(pyarrow.array([True, False])).tolist() == [True, False]
    np.testing.assert_array_equal(ol.to_variable(pyarrow.array([1, None])).numpy(), [1, np.nan])
    with pytest.raises(TypeError, match="null"):
        ol.from_dlpack(pyarrow.array([1, None]))


@pytest.mark.parametrize("name", EVERY)
def test_tvm_ffi_shares_every_dtype(random, name):
    tvm_ffi = need("tvm_ffi")
    array = sample(random, name)[:, ::2]
    tensor = tvm_ffi.from_dlpack(ol.to_variable(array))
    assert (tensor.data_ptr(), tensor.shape) == (address(array), array.shape)
    assert name.startswith("complex") or str(tensor.dtype) == name
    assert_shares(ol.from_dlpack(tensor), array)
    assert_shares(ol.to_variable(tensor), array)


def test_a_tvm_ffi_call_takes_and_returns_variables_through_the_table():
    need("tvm_ffi.testing")
    array = np.arange(6.0)
    echoed = need("tvm_ffi").get_global_func("testing.echo")(ol.to_variable(array))
    assert isinstance(echoed, ol.Variable)
    assert_shares(echoed, array)
    owner = weakref.ref(array)
    del array, echoed
    gc.collect()
    assert owner() is None


def test_a_view_of_a_torch_storage_with_no_memory_is_refused():
    torch = need("torch")

    def refused(tensor):
        for way in ol.from_dlpack, ol.to_variable:  # an old torch refuses first
            with pytest.raises((BufferError, RuntimeError), match=r"no memory|storage of size 0"):
                way(tensor)
        return tensor

    torch.func.functionalize(lambda tensor: refused(tensor[2:]))(torch.ones(4))
    view = torch.ones(4096)[2048:]
    view.untyped_storage().resize_(0)
    refused(view)
