#include "imperative/device/kernels.h"

#include "imperative/device/transfer.h"

const ol_device_kernels *ol_kernels_of(ol_place place) {
#ifndef OL_WITHOUT_CUDA
  if (place.kind == OL_PLACE_CUDA) return &ol_cuda_kernels;
#endif
  (void)place;
  return NULL;
}

ol_place ol_staging_place(ol_place device) {
  const ol_device_kernels *kernels = ol_kernels_of(device);
  return kernels ? kernels->staging : ol_cpu_place();
}

bool ol_device_converts(ol_place device, ol_dtype to, ol_dtype from) {
  const ol_device_kernels *kernels = ol_kernels_of(device);
  return kernels && kernels->converts(to, from);
}

ol_status ol_upload_rows(ol_place place, const ol_strided *destination, const ol_upload *upload) {
  const ol_strided *source = &upload->source;
  if ((upload->mean || upload->std || destination->dtype != source->dtype) &&
      !ol_device_converts(place, destination->dtype, source->dtype))
    return ol_fail(OL_ERROR_TYPE, "a device can't convert %s to %s", ol_dtypes[source->dtype].name,
                   ol_dtypes[destination->dtype].name);
  const ol_device_kernels *kernels = ol_kernels_of(place);
  if (kernels) return kernels->upload_rows(place, destination, upload);
  if (upload->fill) OL_TRY(upload->fill(upload->context, 0, source->shape[0]));
  return ol_transfer_elements(place, destination, ol_cpu_place(), source);
}
