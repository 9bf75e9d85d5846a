// Tensors to and from DLPack's structs, versioned and legacy. All calls work from any thread.
// Include <dlpack/dlpack.h> only if you look inside the structs.
#ifndef ONLOAN_DLPACK_H
#define ONLOAN_DLPACK_H

#include <onloan/requirements.h>

struct DLManagedTensor;
struct DLManagedTensorVersioned;

OL_EXTERN_C_BEGIN

// Gives the caller one reference to a tensor on the struct's memory, or on a copy if that memory is
// unaligned. On success the struct is onloan's, which calls its deleter once. On failure it stays
// the caller's, untouched. A legacy struct can't say that it may be written, and so is read-only.
OL_CHECKED ol_status ol_tensor_from_dlpack(struct DLManagedTensorVersioned *managed,
                                           ol_tensor **tensor);
OL_CHECKED ol_status ol_tensor_from_legacy_dlpack(struct DLManagedTensor *managed,
                                                  ol_tensor **tensor);

typedef enum ol_dlpack_use {
  OL_DLPACK_AS_IS,     // writable if the tensor is
  OL_DLPACK_FOR_READ,  // flagged read-only; waits for pending writes only
  OL_DLPACK_FOR_WRITE, // never copies; refuses read-only tensors and negative strides
} ol_dlpack_use;

// All zeros is the default.
typedef struct ol_dlpack_request {
  ol_dlpack_use use;
  // OL_COPY_IF_NEEDED also copies where sharing would hurt the consumer: negative strides, which
  // give a read-only copy, and read-only memory in a legacy struct.
  ol_copy_rule copy;
  const ol_place *place; // where the consumer wants the memory; NULL for its device or the CPU
  // On a device, the consumer's stream in DLPack's numbering; 0 makes the memory ready for all.
  intptr_t stream;
} ol_dlpack_request;

// The struct counts as a live access to the memory until the consumer calls its deleter, which any
// thread may do and which never waits for the GIL. `request` may be NULL.
OL_CHECKED ol_status ol_tensor_to_dlpack(const ol_tensor *tensor, const ol_dlpack_request *request,
                                         struct DLManagedTensorVersioned **managed);
OL_CHECKED ol_status ol_tensor_to_legacy_dlpack(const ol_tensor *tensor,
                                                const ol_dlpack_request *request,
                                                struct DLManagedTensor **managed);

// Calls the deleter of anyone's struct, on this thread. Takes NULL, and a NULL deleter.
void ol_dlpack_release(struct DLManagedTensorVersioned *managed);
void ol_legacy_dlpack_release(struct DLManagedTensor *managed);

OL_EXTERN_C_END
#endif
