// Modules, and an imitation of onloan's kernel that follows its plan instead of its text.
#include "tests/cuda/double/double.h"

#include "imperative/engine/floats.h"
#include "imperative/tensor/dtype.h"

#include <stdlib.h>
#include <string.h>

// Never freed.
struct CUmod_st {
  ol_cu_context context;
  char *text;
  ol_cu_module next;
};

typedef void interpreter(const char *program, const ol_kernel_plan *plan, size_t plan_size);

static ol_cu_module modules;
static interpreter *_Atomic interpret;

// Has `function` run the text of later kernels, in place of the imitation. Takes NULL.
void double_interpret(interpreter *function) { interpret = function; }

ol_cu_result cuModuleLoadData(ol_cu_module *module, const void *image) {
  BEGIN_UNSAFE(true);
  *module = malloc(sizeof **module);
  char *text = strdup(image);
  if (!*module || !text) abort();
  pthread_mutex_lock(&double_lock);
  **module = (struct CUmod_st){current_context(), text, modules};
  modules = *module;
  pthread_mutex_unlock(&double_lock);
  return OL_CUDA_SUCCESS;
}

ol_cu_result cuModuleGetFunction(ol_cu_function *function, ol_cu_module module, const char *name) {
  BEGIN(true);
  *function = (ol_cu_function)module;
  return strstr(module->text, name) ? OL_CUDA_SUCCESS : ERROR_NOT_FOUND;
}

typedef union unit {
  int8_t int8;
  uint8_t uint8;
  int16_t int16;
  uint16_t uint16;
  float single;
  double twice;
  char bytes[8];
} unit;

static float widen(unit value, int dtype) {
  switch (dtype) {
  case OL_INT8:
    return value.int8;
  case OL_UINT8:
    return value.uint8;
  case OL_INT16:
    return value.int16;
  case OL_UINT16:
    return value.uint16;
  case OL_FLOAT16:
    return ol_half_to_float(value.uint16);
  case OL_BFLOAT16:
    return ol_bfloat_to_float(value.uint16);
  case OL_FLOAT32:
    return value.single;
  case OL_FLOAT64:
    return (float)value.twice;
  default:
    violation("a dtype that the kernel can't read");
  }
}

static unit narrow(float value, int dtype) {
  switch (dtype) {
  case OL_FLOAT16:
    return (unit){.uint16 = ol_half_from_float(value)};
  case OL_BFLOAT16:
    return (unit){.uint16 = ol_bfloat_from_float(value)};
  case OL_FLOAT32:
    return (unit){.single = value};
  default:
    violation("a dtype that the kernel can't write");
  }
}

static unit convert(unit value, const ol_kernel_variant *variant, const char *table) {
  if (variant->to_dtype == OL_FLOAT64) {
    const double *pair = (const double *)table;
    const double wide =
        variant->from_dtype == OL_FLOAT64 ? value.twice : widen(value, variant->from_dtype);
    return (unit){.twice = variant->normalizes ? (wide - pair[0]) / pair[1] : wide};
  }
  const float *pair = (const float *)table;
  const float wide = widen(value, variant->from_dtype);
  return narrow(variant->normalizes ? (wide - pair[0]) / pair[1] : wide, variant->to_dtype);
}

static int64_t itemsize_of(const ol_kernel_plan *plan, int operand) {
  const ol_kernel_variant *variant = &plan->variant;
  if (operand == OL_KERNEL_TABLE)
    return 2 * (int64_t)ol_dtypes[ol_kernel_arithmetic(variant->to_dtype)].size;
  return ol_dtypes[operand == OL_KERNEL_TO ? variant->to_dtype : variant->from_dtype].size;
}

static bool is_vector(const ol_kernel_plan *plan, int operand) {
  return operand == OL_KERNEL_TO || (operand == OL_KERNEL_FROM && !plan->variant.gathers);
}

static int64_t lane_stride_of(const ol_kernel_plan *plan, int operand) {
  return is_vector(plan, operand) ? itemsize_of(plan, operand) : plan->lane_strides[operand];
}

static void run_lanes(const ol_kernel_plan *plan, ol_cu_address *at) {
  const ol_kernel_variant *variant = &plan->variant;
  for (int lane = 0; lane < variant->lanes; lane++) {
    unit value = {.bytes = {0}};
    memcpy(&value, (char *)at[OL_KERNEL_FROM], itemsize_of(plan, OL_KERNEL_FROM));
    if (variant->to_dtype != variant->from_dtype || variant->normalizes)
      value = convert(value, variant, (char *)at[OL_KERNEL_TABLE]);
    memcpy((char *)at[OL_KERNEL_TO], &value, itemsize_of(plan, OL_KERNEL_TO));
    for (int k = 0; k < OL_KERNEL_OPERANDS; k++) at[k] += lane_stride_of(plan, k);
  }
}

// Backwards, since a kernel promises no order.
static void run_kernel(const task *self) {
  const ol_kernel_plan *plan = &self->plan;
  if (interpret) {
    interpret(self->program, plan, sizeof *plan);
    return;
  }
  for (int64_t index = plan->count; index-- > 0;) {
    ol_cu_address at[OL_KERNEL_OPERANDS];
    memcpy(at, plan->data, sizeof at);
    int64_t rest = index;
    for (const ol_kernel_axis *axis = plan->axes; axis < plan->axes + plan->ndim; axis++) {
      for (int k = 0; k < OL_KERNEL_OPERANDS; k++) at[k] += rest % axis->length * axis->strides[k];
      rest /= axis->length;
    }
    run_lanes(plan, at);
  }
}

static char *resolve_operand(const ol_kernel_plan *plan, int operand) {
  const ol_cu_address start = plan->data[operand];
  const int64_t size = itemsize_of(plan, operand), lanes = plan->variant.lanes;
  const int64_t width = is_vector(plan, operand) ? size * lanes : size;
  const int64_t lane_stride = lane_stride_of(plan, operand);
  int64_t low = 0, high = size, count = 1, fractions = (int64_t)start;
  *(lane_stride < 0 ? &low : &high) += (lanes - 1) * lane_stride;
  if (!is_vector(plan, operand) && lanes > 1) fractions |= lane_stride;
  for (const ol_kernel_axis *axis = plan->axes; axis < plan->axes + plan->ndim; axis++) {
    const int64_t stride = axis->strides[operand];
    *(stride < 0 ? &low : &high) += (axis->length - 1) * stride;
    count *= axis->length;
    if (axis->length > 1) fractions |= stride;
  }
  if (plan->ndim < 1 || count != plan->count || 16 % width) violation("a malformed plan");
  if (fractions % width) violation("a misaligned access in a kernel");
  return resolve(start + (ol_cu_address)low, (size_t)(high - low), current_context()) - low;
}

ol_cu_result cuLaunchKernel(ol_cu_function function, unsigned grid_x, unsigned grid_y,
                            unsigned grid_z, unsigned block_x, unsigned block_y, unsigned block_z,
                            unsigned shared_bytes, ol_cu_stream stream, void **parameters,
                            void **extra) {
  BEGIN(true);
  ol_cu_module module = (ol_cu_module)function;
  if (module->context != current_context()) return ERROR_INVALID_HANDLE;
  if (!grid_x || !block_x || block_x > 1024 || grid_y * grid_z * block_y * block_z != 1 ||
      shared_bytes || extra)
    return ERROR_INVALID_VALUE;
  const ol_kernel_plan *plan = parameters[0];
  task work = {run_kernel, resolve_operand(plan, OL_KERNEL_TO),
               resolve_operand(plan, OL_KERNEL_FROM), .program = module->text, .plan = *plan};
  work.plan.data[OL_KERNEL_TO] = (uintptr_t)work.to;
  work.plan.data[OL_KERNEL_FROM] = (uintptr_t)work.from;
  if (plan->variant.normalizes)
    work.plan.data[OL_KERNEL_TABLE] = (uintptr_t)resolve_operand(plan, OL_KERNEL_TABLE);
  return submit(stream, &work);
}
