// A place on an OpenCL device, made outside onloan.
#ifndef OPENCL_PLACE_H
#define OPENCL_PLACE_H

#include <onloan/device.h>

// Registers the first OpenCL device as OpenCLPlace(0). Call it once.
ol_status opencl_place_register(ol_place *place);

// Queues a kernel that doubles `count` floats, and returns without waiting for it.
ol_status opencl_double(void *data, size_t count);

#endif
