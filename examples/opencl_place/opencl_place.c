// The memory is OpenCL 2's coarse-grained shared virtual memory, since onloan adds offsets to
// addresses and a cl_mem is only a handle. DLPack's OpenCL type means a cl_mem, so this place takes
// the type for extensions.
#define CL_TARGET_OPENCL_VERSION 200
#include "opencl_place.h"

#include <CL/cl.h>
#include <unistd.h>

enum { DLPACK_EXTENSION_DEVICE = 12 };

static cl_context context;
static cl_command_queue copies, kernels; // apart, so that a transfer can overtake a kernel
static cl_program program;
static pid_t owner;

static ol_status check(cl_int error, const char *to) {
  if (error == CL_SUCCESS) return OL_OK;
  return ol_fail(OL_ERROR_RUNTIME, "OpenCL failed to %s (error %d)", to, error);
}

// Waits even after an error, since commands that were queued before it still use the memory.
static ol_status finish(cl_int error, const char *to) {
  const cl_int finished = clFinish(copies);
  return check(error == CL_SUCCESS ? finished : error, to);
}

static ol_status zero(ol_allocator *self, void *data, size_t size, void *stream) {
  (void)self, (void)stream;
  if (!size) return OL_OK;
  return finish(clEnqueueSVMMemFill(copies, data, &(char){0}, 1, size, 0, NULL, NULL), "clear");
}

static void free_block(ol_allocator *self, const ol_block *block) {
  (void)self;
  if (getpid() == owner) clSVMFree(context, block->token);
}

// The pool asks for a few large blocks, so padding them for alignment costs little.
static ol_status allocate(ol_allocator *self, const ol_request *request, ol_block *block) {
  const size_t padded = request->size + request->alignment;
  char *start = padded > request->size ? clSVMAlloc(context, CL_MEM_READ_WRITE, padded, 0) : NULL;
  if (!start) return ol_fail(OL_ERROR_MEMORY, "OpenCL has no room for %zu bytes", request->size);
  *block = (ol_block){start + (-(uintptr_t)start & (request->alignment - 1)), request->size, start};
  const ol_status status = request->zeroed ? zero(self, block->data, block->size, NULL) : OL_OK;
  if (status != OL_OK) free_block(self, block);
  return status;
}

static ol_status open_device(void *unused, ol_place place, ol_allocator **source) {
  static const ol_allocator_ops ops = {
      .name = "OpenCL", .allocate = allocate, .free = free_block, .zero = zero};
  static ol_allocator allocator = {&ops};
  (void)unused;
  *source = &allocator;
  if (getpid() == owner) return OL_OK;
  return ol_fail(OL_ERROR_RUNTIME, "%s can't be used in a forked child", ol_place_name(place));
}

static ol_status copy(void *unused, const ol_pitched *to, const ol_pitched *from, size_t size,
                      size_t count) {
  (void)unused;
  cl_int error = CL_SUCCESS;
  for (size_t row = 0; row < count && error == CL_SUCCESS; row++)
    error = clEnqueueSVMMemcpy(copies, CL_FALSE, (char *)to->data + row * to->pitch,
                               (char *)from->data + row * from->pitch, size, 0, NULL, NULL);
  return finish(error, "copy");
}

static ol_status wait_for_kernels(void *unused, ol_place place) {
  (void)unused, (void)place;
  return check(clFinish(kernels), "finish its kernels");
}

static ol_status start(void) {
  const char *text = "kernel void twice(global float *x) { x[get_global_id(0)] *= 2; }";
  cl_platform_id platform = NULL;
  cl_device_id device = NULL;
  cl_int error = CL_SUCCESS;
  OL_TRY(check(clGetPlatformIDs(1, &platform, NULL), "find a platform"));
  OL_TRY(check(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL), "find a device"));
  context = clCreateContext(NULL, 1, &device, NULL, NULL, &error);
  if (context) copies = clCreateCommandQueueWithProperties(context, device, NULL, &error);
  if (copies) kernels = clCreateCommandQueueWithProperties(context, device, NULL, &error);
  if (kernels) program = clCreateProgramWithSource(context, 1, &text, NULL, &error);
  OL_TRY(check(error, "start"));
  return check(clBuildProgram(program, 0, NULL, "", NULL, NULL), "compile a kernel");
}

ol_status opencl_place_register(ol_place *place) {
  static const ol_device device = {.name = "OpenCLPlace",
                                   .dlpack_type = DLPACK_EXTENSION_DEVICE,
                                   .count = 1,
                                   .open = open_device,
                                   .copy = copy,
                                   .wait = wait_for_kernels};
  OL_TRY(start());
  owner = getpid();
  return ol_place_register(&device, place);
}

ol_status opencl_double(void *data, size_t count) {
  if (!count) return OL_OK;
  cl_int error = CL_SUCCESS;
  cl_kernel kernel = clCreateKernel(program, "twice", &error);
  OL_TRY(check(error, "make a kernel"));
  error = clSetKernelArgSVMPointer(kernel, 0, data);
  if (error == CL_SUCCESS)
    error = clEnqueueNDRangeKernel(kernels, kernel, 1, NULL, &count, NULL, 0, NULL, NULL);
  clReleaseKernel(kernel);
  return check(error, "start a kernel");
}
