# cython: language_level=3
# onloan's C API for Cython: tensors, the gate, views, copies and pending work. The headers describe
# each function. Call ol_import_runtime() once at module level, and give the C compiler
# onloan.get_include().

from libc.stdint cimport int32_t, int64_t

cdef extern from "<onloan/extension.h>" nogil:
    ctypedef bint ol_bool "bool"

    # status.h
    ctypedef enum ol_status:
        OL_OK, OL_ERROR_VALUE, OL_ERROR_TYPE, OL_ERROR_INDEX, OL_ERROR_AXIS, OL_ERROR_MEMORY
        OL_ERROR_READONLY, OL_ERROR_BUFFER, OL_ERROR_COPY_NEEDED, OL_ERROR_RUNTIME, OL_ERROR_HOST
        OL_ERROR_OVERFLOW
    const char *ol_last_error()
    void ol_set_error(const char *format, ...)

    # place.h
    ctypedef enum ol_place_kind:
        OL_PLACE_CPU, OL_PLACE_SHARED, OL_PLACE_CUDA_PINNED, OL_PLACE_CUDA
    ctypedef struct ol_place:
        int32_t kind
        int32_t device
    ol_place ol_place_of(ol_place_kind kind, int32_t device)
    ol_place ol_cpu_place()
    ol_bool ol_place_equal(ol_place a, ol_place b)
    ol_bool ol_place_is_host(ol_place place)
    const char *ol_place_name(ol_place place)

    # dtype.h
    ctypedef enum ol_dtype:
        OL_DTYPE_ANY, OL_BOOL, OL_INT8, OL_INT16, OL_INT32, OL_INT64
        OL_UINT8, OL_UINT16, OL_UINT32, OL_UINT64
        OL_FLOAT16, OL_FLOAT32, OL_FLOAT64, OL_COMPLEX64, OL_COMPLEX128, OL_BFLOAT16
        OL_FLOAT8_E3M4, OL_FLOAT8_E4M3, OL_FLOAT8_E4M3B11FNUZ, OL_FLOAT8_E4M3FN
        OL_FLOAT8_E4M3FNUZ, OL_FLOAT8_E5M2, OL_FLOAT8_E5M2FNUZ, OL_FLOAT8_E8M0FNU
    ctypedef enum ol_dtype_kind:
        OL_KIND_BOOL, OL_KIND_SIGNED, OL_KIND_UNSIGNED, OL_KIND_FLOAT, OL_KIND_COMPLEX
    ctypedef struct ol_dtype_info:
        const char *name
        ol_dtype_kind kind
        unsigned char size
        unsigned char alignment
    const ol_dtype_info *ol_dtype_describe(ol_dtype dtype)

    # allocation.h
    ctypedef struct ol_allocation
    ctypedef enum ol_access_mode:
        OL_READ, OL_WRITE, OL_OVERWRITE, OL_READ_UNTRUSTED
    ctypedef struct ol_access:
        void *data
        ol_allocation *allocation
        ol_access_mode mode
    ctypedef struct ol_lender:
        void (*release)(void *context) noexcept
        void *context
        ol_bool hosted
    ol_status ol_allocation_wrap(ol_place place, void *data, size_t size, const ol_lender *lender,
                                 ol_allocation **allocation)
    ol_allocation *ol_allocation_retain(ol_allocation *allocation)
    void ol_allocation_release(ol_allocation *allocation)
    size_t ol_allocation_size(const ol_allocation *allocation)
    ol_bool ol_allocation_is_borrowed(const ol_allocation *allocation)
    void ol_access_release(const ol_access *access)

    # tensor.h
    enum: OL_MAX_RANK
    ctypedef struct ol_tensor
    ctypedef struct ol_layout:
        ol_dtype dtype
        int ndim
        const int64_t *shape
        const int64_t *strides
        size_t offset
        ol_bool readonly
    ol_status ol_tensor_create(ol_place place, ol_dtype dtype, int ndim, const int64_t *shape,
                               ol_tensor **tensor)
    ol_status ol_tensor_create_zeros(ol_place place, ol_dtype dtype, int ndim, const int64_t *shape,
                                     ol_tensor **tensor)
    ol_status ol_tensor_wrap(ol_allocation *allocation, const ol_layout *layout, ol_tensor **tensor)
    ol_tensor *ol_tensor_retain(ol_tensor *tensor)
    void ol_tensor_release(ol_tensor *tensor)
    ol_layout ol_tensor_layout(const ol_tensor *tensor)
    ol_allocation *ol_tensor_allocation(const ol_tensor *tensor)
    ol_place ol_tensor_place(const ol_tensor *tensor)
    int64_t ol_tensor_size(const ol_tensor *tensor)
    ol_bool ol_tensor_is_contiguous(const ol_tensor *tensor)
    ol_status ol_tensor_acquire(const ol_tensor *tensor, ol_access_mode mode, ol_access *access)

    # requirements.h
    enum: OL_RANK_ANY
    ctypedef enum ol_copy_rule:
        OL_COPY_IF_NEEDED, OL_COPY_NEVER, OL_COPY_ALWAYS
    ctypedef struct ol_requirements:
        ol_dtype dtype
        int ndim
        ol_copy_rule copy
        ol_bool c_order
        ol_bool writable
        ol_bool any_place
        size_t alignment
    ol_requirements ol_any_tensor()
    ol_status ol_tensor_require(ol_tensor *source, const ol_requirements *requirements,
                                ol_tensor **result)

    # view.h
    ctypedef enum ol_index_kind:
        OL_INDEX_INTEGER, OL_INDEX_SLICE, OL_INDEX_NEW_AXIS, OL_INDEX_ELLIPSIS
    ctypedef struct ol_index:
        ol_index_kind kind
        int64_t start
        int64_t stop
        int64_t step
    ol_status ol_tensor_index(const ol_tensor *base, int count, const ol_index *indices,
                              ol_tensor **view)
    ol_status ol_tensor_reshape(const ol_tensor *base, int ndim, const int64_t *shape,
                                ol_tensor **view)
    ol_status ol_tensor_transpose(const ol_tensor *base, int count, const int64_t *axes,
                                  ol_tensor **view)
    ol_status ol_tensor_squeeze(const ol_tensor *base, int count, const int64_t *axes,
                                ol_tensor **view)
    ol_status ol_tensor_unsqueeze(const ol_tensor *base, int64_t axis, ol_tensor **view)
    ol_status ol_tensor_broadcast(const ol_tensor *base, int ndim, const int64_t *shape,
                                  ol_tensor **view)
    ol_status ol_tensor_detach(const ol_tensor *base, ol_tensor **view)

    # copy.h
    ol_status ol_tensor_copy(const ol_tensor *destination, const ol_tensor *source)
    ol_status ol_tensor_fill(const ol_tensor *destination, ol_dtype dtype, const void *value)
    ol_status ol_tensor_convert(const ol_tensor *source, ol_dtype dtype, ol_place place,
                                ol_tensor **result)
    ol_status ol_tensor_stack(int64_t count, const ol_tensor *const *values, int64_t axis,
                              ol_dtype dtype, ol_place place, ol_tensor **result)
    ol_status ol_tensor_concat(int64_t count, const ol_tensor *const *values, int64_t axis,
                               ol_dtype dtype, ol_place place, ol_tensor **result)

    # work.h and pending.h
    ctypedef struct ol_work
    ctypedef struct ol_tensor_claim:
        const ol_tensor *tensor
        ol_access_mode mode
    ol_status ol_tensor_work_create(const ol_tensor_claim *claims, size_t count, ol_work **work)
    ol_status ol_work_begin(ol_work *work)
    void *ol_work_data(const ol_work *work, size_t index)
    void ol_work_finish(ol_work *work, const char *failure)
    ol_status ol_tensor_wait(const ol_tensor *tensor, ol_access_mode mode)
    ol_status ol_tensor_copy_queued(const ol_tensor *destination, const ol_tensor *source)
    ol_status ol_synchronize()

# These need the GIL, and raise.
cdef extern from "<onloan/extension.h>":
    int ol_import_runtime() except -1
    enum:
        OL_BORROW_FROZEN, OL_BORROW_CONSTANT, OL_BORROW_FOR_CALL, OL_BORROW_EXACT
    ol_tensor *ol_tensor_from_python(object value, const ol_requirements *requirements) except NULL
    ol_tensor *ol_tensor_from_python_with(object value, const ol_requirements *requirements,
                                          unsigned flags) except NULL
    object ol_tensor_to_variable(ol_tensor *tensor)
    object ol_tensor_to_ndarray(const ol_tensor *tensor)
    object ol_python_raise(ol_status status)

# Raises the exception for a call that has just failed. It takes the GIL only then.
cdef inline int ol_check(ol_status status) except -1 nogil:
    if status != OL_OK:
        with gil:
            ol_python_raise(status)
    return 0
