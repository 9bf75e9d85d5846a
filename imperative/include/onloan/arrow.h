// Tensors to and from the structs of Arrow's C data and stream interfaces. All calls work from any
// thread. No Arrow library is needed, and Arrow's own header may come before or after this one.
#ifndef ONLOAN_ARROW_H
#define ONLOAN_ARROW_H

#include <onloan/requirements.h>

OL_EXTERN_C_BEGIN

// The interfaces' specification has each project declare these itself, under these guards.
#ifndef ARROW_C_DATA_INTERFACE
#define ARROW_C_DATA_INTERFACE

#define ARROW_FLAG_DICTIONARY_ORDERED 1
#define ARROW_FLAG_NULLABLE 2
#define ARROW_FLAG_MAP_KEYS_SORTED 4

struct ArrowSchema {
  const char *format;
  const char *name;
  const char *metadata;
  int64_t flags;
  int64_t n_children;
  struct ArrowSchema **children;
  struct ArrowSchema *dictionary;
  void (*release)(struct ArrowSchema *);
  void *private_data;
};

struct ArrowArray {
  int64_t length;
  int64_t null_count;
  int64_t offset;
  int64_t n_buffers;
  int64_t n_children;
  const void **buffers;
  struct ArrowArray **children;
  struct ArrowArray *dictionary;
  void (*release)(struct ArrowArray *);
  void *private_data;
};

#endif

#ifndef ARROW_C_STREAM_INTERFACE
#define ARROW_C_STREAM_INTERFACE

struct ArrowArrayStream {
  int (*get_schema)(struct ArrowArrayStream *, struct ArrowSchema *out);
  int (*get_next)(struct ArrowArrayStream *, struct ArrowArray *out);
  const char *(*get_last_error)(struct ArrowArrayStream *);
  void (*release)(struct ArrowArrayStream *);
  void *private_data;
};

#endif

// Gives the caller one reference to a read-only tensor on the array's memory, or to a copy in C
// order. A struct array gives rows by columns. `dtype` may be OL_DTYPE_ANY. `fill` is NULL, or one
// element of `dtype` that stands in for missing values.
//
// On success the array is moved: its `release` is NULL, and onloan calls the producer's once,
// without waiting for the GIL. On failure it is untouched. The schema always stays the caller's.
OL_CHECKED ol_status ol_tensor_from_arrow(const struct ArrowSchema *schema,
                                          struct ArrowArray *array, ol_dtype dtype,
                                          const void *fill, ol_copy_rule copy, ol_tensor **tensor);

// The same for all arrays that are left in a stream, which stays the caller's to release. A type
// that is refused leaves them unread.
OL_CHECKED ol_status ol_tensor_from_arrow_stream(struct ArrowArrayStream *stream, ol_dtype dtype,
                                                 const void *fill, ol_copy_rule copy,
                                                 ol_tensor **tensor);

// Fills both structs, for the caller to release: numbers for rank 1, and a fixed-size list for each
// further axis. Host memory in C order is shared, and counts as a live read until the release.
// Anything else is copied, as are bools, which Arrow packs into bits.
OL_CHECKED ol_status ol_tensor_to_arrow(const ol_tensor *tensor, struct ArrowSchema *schema,
                                        struct ArrowArray *array);

OL_EXTERN_C_END
#endif
