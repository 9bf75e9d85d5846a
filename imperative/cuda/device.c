// What CUDA offers beyond copies of rows.
#include "imperative/cuda/kernel.h"
#include "imperative/cuda/move.h"
#include "imperative/cuda/staging.h"
#include "imperative/cuda/upload.h"
#include "imperative/engine/elements.h"
#include "memory/core/source.h"

static bool is_pinned(ol_placed host) {
  return host.place.kind == OL_PLACE_CUDA_PINNED || ol_pinned_source_holds(host.elements->data);
}

static ol_status transfer(ol_placed to, ol_placed from) {
  const bool downloads = ol_place_is_host(to.place), uploads = ol_place_is_host(from.place);
  ol_stream_context *context = NULL;
  OL_TRY(ol_stream_context_take(downloads ? from.place.device : to.place.device, &context));
  const ol_status status = downloads ? ol_stage_to_host(context, to.elements, from.elements)
                           : uploads ? ol_stage_to_device(context, to.elements, from.elements)
                                     : ol_move(context, to.elements, from.elements);
  return ol_stream_context_finish(context, status);
}

static bool try_to_fill(ol_placed to, const ol_strided *element, ol_status *status) {
  _Alignas(OL_MAX_ITEM_SIZE) char item[OL_MAX_ITEM_SIZE];
  ol_strided converted = *element;
  converted.data = item;
  converted.dtype = to.elements->dtype;
  converted.swapped = false;
  ol_copy_elements(&converted, element);
  if (!ol_can_fill(to.elements, item)) return false;
  ol_stream_context *context = NULL;
  *status = ol_stream_context_take(to.place.device, &context);
  if (*status == OL_OK)
    *status = ol_stream_context_finish(context, ol_device_fill(context, to.elements, item));
  return true;
}

const ol_device_kernels ol_cuda_kernels = {.staging = {OL_PLACE_CUDA_PINNED},
                                           .reaches = is_pinned,
                                           .converts = ol_kernel_converts,
                                           .can_move = ol_can_move,
                                           .transfer = transfer,
                                           .try_to_fill = try_to_fill,
                                           .upload_rows = ol_cuda_upload_rows};
