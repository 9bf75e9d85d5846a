#include "imperative/cuda/kernel.h"

#include <pthread.h>

enum { BLOCK_THREADS = 256, MAX_BLOCKS = 1 << 14 };

_Static_assert(sizeof(ol_kernel_plan) == 1592 && offsetof(ol_kernel_plan, axes) == 32,
               "the kernel's text has the plan's size and offsets");
_Static_assert(OL_INT8 == 1 && OL_INT16 == 2 && OL_FLOAT16 == 9 && OL_FLOAT32 == 10 &&
                   OL_FLOAT64 == 11 && OL_BFLOAT16 == 14,
               "the kernel's text has the dtypes' numbers");

// PTX, so that the build needs no CUDA compiler and the driver can suit it to any GPU. Each thread
// takes units a grid apart, and finds its position along each axis by division.
static const char program[] = //
    ".version 7.0\n"
    ".target sm_52\n"
    ".address_size 64\n"
    ".visible .entry copy(.param .align 8 .b8 plan[1592]) {\n"
    "  .reg .pred %p, %last, %same;\n"
    "  .reg .b16 %half;\n"
    "  .reg .b32 %block, %width, %thread, %left, %to_unit, %from_unit, %to_dtype, %from_dtype;\n"
    "  .reg .b32 %word, %value;\n"
    "  .reg .b64 %index, %step, %count, %to, %from, %axis, %rest, %position, %length, %stride;\n"
    "  .reg .b64 %low, %high;\n"
    "  ld.param.u64 %count, [plan+16];\n"
    "  ld.param.u8 %to_unit, [plan+28];\n"
    "  ld.param.u8 %from_unit, [plan+29];\n"
    "  ld.param.u8 %to_dtype, [plan+30];\n"
    "  ld.param.u8 %from_dtype, [plan+31];\n"
    "  setp.eq.u32 %same, %to_dtype, %from_dtype;\n"
    "  mov.u32 %block, %ctaid.x;\n"
    "  mov.u32 %width, %ntid.x;\n"
    "  mov.u32 %thread, %tid.x;\n"
    "  mad.lo.u32 %thread, %block, %width, %thread;\n"
    "  cvt.u64.u32 %index, %thread;\n"
    "  mov.u32 %block, %nctaid.x;\n"
    "  mul.wide.u32 %step, %block, %width;\n"
    "NEXT_UNIT:\n"
    "  setp.ge.u64 %p, %index, %count; @%p ret;\n"
    "  ld.param.u64 %to, [plan];\n"
    "  ld.param.u64 %from, [plan+8];\n"
    "  ld.param.u32 %left, [plan+24];\n"
    "  mov.u64 %axis, plan;\n"
    "  mov.u64 %rest, %index;\n"
    "NEXT_AXIS:\n"
    "  mov.u64 %position, %rest;\n"
    "  sub.u32 %left, %left, 1;\n"
    "  setp.eq.u32 %last, %left, 0; @%last bra.uni STEP;\n"
    "  ld.param.u64 %length, [%axis+32];\n"
    "  div.u64 %rest, %position, %length;\n"
    "  mul.lo.u64 %length, %length, %rest;\n"
    "  sub.u64 %position, %position, %length;\n"
    "STEP:\n"
    "  ld.param.u64 %stride, [%axis+40]; mad.lo.s64 %to, %position, %stride, %to;\n"
    "  ld.param.u64 %stride, [%axis+48]; mad.lo.s64 %from, %position, %stride, %from;\n"
    "  add.u64 %axis, %axis, 24;\n"
    "  @!%last bra.uni NEXT_AXIS;\n"
    "  setp.eq.u32 %p, %from_unit, 16; @%p ld.v2.u64 {%low, %high}, [%from];\n"
    "  setp.eq.u32 %p, %from_unit, 8; @%p ld.u64 %low, [%from];\n"
    "  setp.eq.u32 %p, %from_unit, 4; @%p ld.u32 %word, [%from];\n"
    "  setp.eq.u32 %p, %from_unit, 2; @%p ld.u16 %word, [%from];\n"
    "  setp.eq.u32 %p, %from_unit, 1; @%p ld.u8 %word, [%from];\n"
    "  @%same bra.uni STORE;\n"
    // To float32.
    "  cvt.u16.u32 %half, %word;\n"
    "  cvt.rn.f32.u32 %value, %word;\n"
    "  setp.eq.u32 %p, %from_dtype, 1; @%p cvt.rn.f32.s8 %value, %half;\n"
    "  setp.eq.u32 %p, %from_dtype, 2; @%p cvt.rn.f32.s16 %value, %half;\n"
    "  setp.eq.u32 %p, %from_dtype, 9; @%p cvt.f32.f16 %value, %half;\n"
    "  setp.eq.u32 %p, %from_dtype, 10; @%p mov.b32 %value, %word;\n"
    "  setp.eq.u32 %p, %from_dtype, 11; @%p cvt.rn.f32.f64 %value, %low;\n"
    "  setp.eq.u32 %p, %from_dtype, 14; @%p shl.b32 %value, %word, 16;\n"
    // From there; bfloat16 comes first, and rounds to even by a carry.
    "  bfe.u32 %word, %value, 16, 1;\n"
    "  add.u32 %word, %word, 0x7FFF;\n"
    "  add.u32 %word, %word, %value;\n"
    "  shr.u32 %word, %word, 16;\n"
    "  testp.notanumber.f32 %p, %value; @%p mov.u32 %word, 0x7FC0;\n"
    "  setp.eq.u32 %p, %to_dtype, 9; @%p cvt.rn.f16.f32 %half, %value;\n"
    "  @%p cvt.u32.u16 %word, %half;\n"
    "  setp.eq.u32 %p, %to_dtype, 10; @%p mov.b32 %word, %value;\n"
    "  setp.eq.u32 %p, %to_dtype, 11; @%p cvt.f64.f32 %low, %value;\n"
    "STORE:\n"
    "  setp.eq.u32 %p, %to_unit, 16; @%p st.v2.u64 [%to], {%low, %high};\n"
    "  setp.eq.u32 %p, %to_unit, 8; @%p st.u64 [%to], %low;\n"
    "  setp.eq.u32 %p, %to_unit, 4; @%p st.u32 [%to], %word;\n"
    "  setp.eq.u32 %p, %to_unit, 2; @%p st.u16 [%to], %word;\n"
    "  setp.eq.u32 %p, %to_unit, 1; @%p st.u8 [%to], %word;\n"
    "  add.u64 %index, %index, %step;\n"
    "  bra NEXT_UNIT;\n"
    "}\n";

// It goes by way of float32, so that step must be exact, or else the only one.
bool ol_kernel_converts(ol_dtype to, ol_dtype from) {
  const uint32_t floats = 1U << OL_FLOAT16 | 1U << OL_BFLOAT16 | 1U << OL_FLOAT32;
  const uint32_t exact = floats | 1U << OL_INT8 | 1U << OL_UINT8 | 1U << OL_INT16 | 1U << OL_UINT16;
  if (from == OL_FLOAT64) return to == OL_FLOAT32;
  return (exact >> from & 1) && (floats >> to & 1 || to == OL_FLOAT64);
}

// Only the holder of a stream context takes the lock, so a forked child never does.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static ol_cu_module modules[OL_MAX_CUDA_DEVICES];
static _Atomic(ol_cu_function) functions[OL_MAX_CUDA_DEVICES];

static ol_status compile(int device) {
  ol_cu_module module = modules[device];
  if (!module) OL_TRY(ol_cuda_check(ol_cu.cuModuleLoadData(&module, program), "compile a kernel"));
  modules[device] = module;
  ol_cu_function function = NULL;
  OL_TRY(ol_cuda_check(ol_cu.cuModuleGetFunction(&function, module, "copy"), "load a kernel"));
  functions[device] = function;
  return OL_OK;
}

ol_status ol_kernel_launch(const ol_stream_context *context, ol_kernel_plan *plan) {
  if (OL_UNLIKELY(!functions[context->device])) {
    pthread_mutex_lock(&lock);
    const ol_status status = compile(context->device);
    pthread_mutex_unlock(&lock);
    OL_TRY(status);
  }
  const int64_t blocks = (plan->count + BLOCK_THREADS - 1) / BLOCK_THREADS;
  void *parameters[] = {plan};
  return ol_cuda_check(ol_cu.cuLaunchKernel(functions[context->device],
                                            blocks < MAX_BLOCKS ? (unsigned)blocks : MAX_BLOCKS, 1,
                                            1, BLOCK_THREADS, 1, 1, 0, context->stream, parameters,
                                            NULL),
                       "start a strided copy");
}
