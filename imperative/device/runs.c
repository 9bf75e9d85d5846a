#include "imperative/device/runs.h"

#include "imperative/device/pieces.h"
#include "imperative/device/temporary.h"
#include "imperative/engine/elements.h"
#include "memory/util/arithmetic.h"

// A download takes the gaps along while they make it no more than WIDEST_SPREAD times as large.
enum { BUFFER_SIZE = 16 << 20, WIDEST_SPREAD = 16 };

int64_t ol_take_run(ol_iterator *iterator, int64_t itemsize) {
  const int64_t *strides = iterator->axes[0].strides;
  if (strides[0] != itemsize || strides[1] != itemsize) return itemsize;
  return ol_iterator_take_axis(iterator, 0).length * itemsize;
}

bool ol_find_byte_run(const ol_strided *destination, const ol_strided *source, ol_byte_run *run) {
  if (destination->dtype != source->dtype || source->swapped) return false;
  ol_iterator iterator;
  ol_iterator_init(&iterator, 2, (ol_strided[]){*destination, *source});
  const int64_t size = ol_take_run(&iterator, ol_dtypes[source->dtype].size);
  *run = (ol_byte_run){iterator.data[0], iterator.data[1], (size_t)size};
  return iterator.size == 1;
}

ol_status ol_copy_runs(ol_placed to, ol_placed from) {
  const ol_device *device = ol_device_of((ol_place_is_host(to.place) ? from : to).place);
  ol_iterator runs;
  ol_iterator_init(&runs, 2, (ol_strided[]){*to.elements, *from.elements});
  const int64_t size = ol_take_run(&runs, ol_dtypes[to.elements->dtype].size);
  const bool has_rows = runs.axes[0].strides[0] >= size && runs.axes[0].strides[1] >= size;
  const ol_axis rows = has_rows ? ol_iterator_take_axis(&runs, 0) : (ol_axis){1, {size, size}};
  for (int64_t position = 0; position < runs.size; position++) {
    ol_cursor at;
    ol_cursor_seek(&runs, &at, position);
    OL_TRY(device->copy(device->context,
                        &(ol_pitched){to.place, at.data[0], (size_t)rows.strides[0]},
                        &(ol_pitched){from.place, at.data[1], (size_t)rows.strides[1]},
                        (size_t)size, (size_t)rows.length));
  }
  return OL_OK;
}

static int64_t size_as(const ol_strided *elements, ol_dtype dtype) {
  return ol_count_elements(elements) * ol_dtypes[dtype].size;
}

static ol_reach reach_of(const ol_strided *elements) {
  ol_reach reach;
  ol_measure_reach(ol_dtypes[elements->dtype].size, elements->ndim, elements->shape,
                   elements->strides, &reach);
  return reach;
}

// The bytes between the destination's elements may be another thread's, so they are never written.
static ol_status upload_piece(ol_place place, const ol_piece *piece) {
  ol_copy_elements(&piece->packed, &piece->parts[1]);
  return ol_copy_runs((ol_placed){place, &piece->parts[0]},
                      (ol_placed){ol_cpu_place(), &piece->packed});
}

static ol_status download_piece(ol_place place, const ol_piece *piece, int64_t room) {
  const ol_strided *part = &piece->parts[0];
  const ol_reach reach = reach_of(part);
  const int64_t span = reach.high - reach.low;
  ol_strided arrived = piece->packed;
  if (span <= room && span / WIDEST_SPREAD <= size_as(part, part->dtype)) {
    const int64_t one = 1;
    const ol_strided to = {arrived.data, OL_UINT8, false, 1, &span, &one};
    const ol_strided from = {part->data + reach.low, OL_UINT8, false, 1, &span, &one};
    OL_TRY(ol_copy_runs((ol_placed){ol_cpu_place(), &to}, (ol_placed){place, &from}));
    arrived.data -= reach.low;
    arrived.strides = part->strides;
  } else {
    OL_TRY(ol_copy_runs((ol_placed){ol_cpu_place(), &arrived}, (ol_placed){place, part}));
  }
  ol_copy_elements(&piece->parts[1], &arrived);
  return OL_OK;
}

ol_status ol_copy_buffered(ol_placed to, ol_placed from) {
  const bool uploads = ol_place_is_host(from.place);
  const ol_placed device = uploads ? to : from, host = uploads ? from : to;
  const ol_dtype dtype = device.elements->dtype;
  const ol_reach reach = reach_of(device.elements);
  const int64_t size = size_as(device.elements, dtype);
  const int64_t spread = !uploads && reach.high - reach.low > size ? WIDEST_SPREAD : 1;
  const int64_t capacity = OL_MIN(size, BUFFER_SIZE / spread);
  ol_temporary buffer;
  OL_TRY(ol_temporary_create(ol_cpu_place(), capacity * spread, &buffer));
  ol_pieces pieces;
  ol_pieces_init(&pieces, device.elements, host.elements, dtype, capacity);
  ol_status status = OL_OK;
  for (int64_t index = 0; index < pieces.count && status == OL_OK; index++) {
    ol_piece piece;
    ol_piece_init(&piece, &pieces, index, buffer.block.data);
    status = uploads ? upload_piece(device.place, &piece)
                     : download_piece(device.place, &piece, capacity * spread);
  }
  ol_temporary_destroy(&buffer);
  return status;
}
