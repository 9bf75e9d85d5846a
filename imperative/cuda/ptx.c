// Lane k keeps its value in %wk, or in %dk while that has 8 bytes.
#include "imperative/cuda/ptx.h"

#include "imperative/tensor/dtype.h"

#include <stdio.h>
#include <stdlib.h>

#define EMIT(...) (void)fprintf(out, __VA_ARGS__)

static int bits_of(ol_dtype dtype) { return 8 * ol_dtypes[dtype].size; }

static char register_for(ol_dtype dtype) { return bits_of(dtype) == 64 ? 'd' : 'w'; }

// Each thread takes indices a grid apart, and finds its position along each axis by division.
// Leaves the address of operand k in %atk.
static void emit_addresses(FILE *out, int operands) {
  EMIT("  ld.param.u64 %%count, [plan+%zu];\n"
       "  mov.u32 %%block, %%ctaid.x;\n"
       "  mov.u32 %%width, %%ntid.x;\n"
       "  mov.u32 %%thread, %%tid.x;\n"
       "  mad.lo.u32 %%thread, %%block, %%width, %%thread;\n"
       "  cvt.u64.u32 %%index, %%thread;\n"
       "  mov.u32 %%block, %%nctaid.x;\n"
       "  mul.wide.u32 %%step, %%block, %%width;\n"
       "NEXT_INDEX:\n"
       "  setp.ge.u64 %%p, %%index, %%count; @%%p ret;\n",
       offsetof(ol_kernel_plan, count));
  for (int k = 0; k < operands; k++)
    EMIT("  ld.param.u64 %%at%d, [plan+%zu];\n", k, offsetof(ol_kernel_plan, data[k]));
  EMIT("  ld.param.u32 %%left, [plan+%zu];\n"
       "  mov.u64 %%axis, plan;\n"
       "  mov.u64 %%rest, %%index;\n"
       "NEXT_AXIS:\n"
       "  mov.u64 %%position, %%rest;\n"
       "  sub.u32 %%left, %%left, 1;\n"
       "  setp.eq.u32 %%last, %%left, 0; @%%last bra.uni STEP;\n"
       "  ld.param.u64 %%length, [%%axis+%zu];\n"
       "  div.u64 %%rest, %%position, %%length;\n"
       "  mul.lo.u64 %%length, %%length, %%rest;\n"
       "  sub.u64 %%position, %%position, %%length;\n"
       "STEP:\n",
       offsetof(ol_kernel_plan, ndim), offsetof(ol_kernel_plan, axes[0].length));
  for (int k = 0; k < operands; k++)
    EMIT("  ld.param.u64 %%stride, [%%axis+%zu];\n"
         "  mad.lo.s64 %%at%d, %%position, %%stride, %%at%d;\n",
         offsetof(ol_kernel_plan, axes[0].strides[k]), k, k);
  EMIT("  add.u64 %%axis, %%axis, %zu;\n"
       "  @!%%last bra.uni NEXT_AXIS;\n",
       sizeof(ol_kernel_axis));
}

static void emit_next_lane(FILE *out, int operand) {
  EMIT("  ld.param.u64 %%stride, [plan+%zu];\n"
       "  add.s64 %%at%d, %%at%d, %%stride;\n",
       offsetof(ol_kernel_plan, lane_strides[operand]), operand, operand);
}

// The type of a load or store, and its registers. A signed load extends the sign.
static void emit_type(FILE *out, ol_dtype dtype, int lanes) {
  if (lanes > 1) EMIT(".v%d", lanes);
  EMIT(".%c%d ", ol_dtypes[dtype].kind == OL_KIND_SIGNED ? 's' : 'u', bits_of(dtype));
}

static void emit_registers(FILE *out, ol_dtype dtype, int first, int lanes) {
  for (int lane = 0; lane < lanes; lane++)
    EMIT("%s%%%c%d", lanes == 1 ? "" : lane ? ", " : "{", register_for(dtype), first + lane);
  if (lanes > 1) EMIT("}");
}

static void emit_loads(FILE *out, const ol_kernel_variant *variant) {
  const int together = variant->gathers ? 1 : variant->lanes;
  for (int lane = 0; lane < variant->lanes; lane += together) {
    if (lane) emit_next_lane(out, OL_KERNEL_FROM);
    EMIT("  ld");
    emit_type(out, variant->from_dtype, together);
    emit_registers(out, variant->from_dtype, lane, together);
    EMIT(", [%%at%d];\n", OL_KERNEL_FROM);
  }
}

static void emit_widening(FILE *out, ol_dtype to, ol_dtype from, int k) {
  if (ol_is_integer(from)) EMIT("  cvt.rn.f32.s32 %%w%d, %%w%d;\n", k, k);
  if (from == OL_FLOAT16) EMIT("  cvt.u16.u32 %%half, %%w%d; cvt.f32.f16 %%w%d, %%half;\n", k, k);
  if (from == OL_BFLOAT16) EMIT("  shl.b32 %%w%d, %%w%d, 16;\n", k, k);
  if (from == OL_FLOAT64 && to != OL_FLOAT64) EMIT("  cvt.rn.f32.f64 %%w%d, %%d%d;\n", k, k);
  if (from != OL_FLOAT64 && to == OL_FLOAT64) EMIT("  cvt.f64.f32 %%d%d, %%w%d;\n", k, k);
}

// Registers 4 and 5 take the mean and the standard deviation.
static void emit_normalization(FILE *out, ol_dtype dtype, int k) {
  const int bits = bits_of(dtype);
  const char r = register_for(dtype);
  if (k) emit_next_lane(out, OL_KERNEL_TABLE);
  EMIT("  ld.v2.u%d {%%%c4, %%%c5}, [%%at%d];\n", bits, r, r, OL_KERNEL_TABLE);
  EMIT("  sub.rn.f%d %%%c%d, %%%c%d, %%%c4;\n", bits, r, k, r, k, r);
  EMIT("  div.rn.f%d %%%c%d, %%%c%d, %%%c5;\n", bits, r, k, r, k, r);
}

// bfloat16 rounds to even by a carry.
static void emit_narrowing(FILE *out, ol_dtype to, int k) {
  if (to == OL_FLOAT16) EMIT("  cvt.rn.f16.f32 %%half, %%w%d; cvt.u32.u16 %%w%d, %%half;\n", k, k);
  if (to == OL_BFLOAT16)
    EMIT("  testp.notanumber.f32 %%p, %%w%d;\n"
         "  bfe.u32 %%w4, %%w%d, 16, 1;\n"
         "  add.u32 %%w4, %%w4, 0x7FFF;\n"
         "  add.u32 %%w4, %%w4, %%w%d;\n"
         "  shr.u32 %%w%d, %%w4, 16; @%%p mov.u32 %%w%d, 0x7FC0;\n",
         k, k, k, k, k);
}

static void emit_module(FILE *out, const ol_kernel_variant *variant) {
  const ol_dtype to = variant->to_dtype, from = variant->from_dtype;
  EMIT(".version 7.0\n"
       ".target sm_52\n"
       ".address_size 64\n"
       ".visible .entry copy(.param .align 8 .b8 plan[%zu]) {\n"
       "  .reg .pred %%p, %%last;\n"
       "  .reg .b16 %%half;\n"
       "  .reg .b32 %%w<6>, %%block, %%width, %%thread, %%left;\n"
       "  .reg .b64 %%d<6>, %%at<3>, %%index, %%step, %%count;\n"
       "  .reg .b64 %%axis, %%rest, %%position, %%length, %%stride;\n",
       sizeof(ol_kernel_plan));
  emit_addresses(out, variant->normalizes ? OL_KERNEL_OPERANDS : OL_KERNEL_TABLE);
  emit_loads(out, variant);
  for (int lane = 0; lane < variant->lanes && (to != from || variant->normalizes); lane++) {
    emit_widening(out, to, from, lane);
    if (variant->normalizes) emit_normalization(out, ol_kernel_arithmetic(to), lane);
    emit_narrowing(out, to, lane);
  }
  EMIT("  st");
  emit_type(out, to, variant->lanes);
  EMIT("[%%at%d], ", OL_KERNEL_TO);
  emit_registers(out, to, 0, variant->lanes);
  EMIT(";\n"
       "  add.u64 %%index, %%index, %%step;\n"
       "  bra NEXT_INDEX;\n"
       "}\n");
}

char *ol_create_ptx(const ol_kernel_variant *variant) {
  char *text = NULL;
  size_t size = 0;
  FILE *out = open_memstream(&text, &size);
  if (!out) return NULL;
  emit_module(out, variant);
  const bool is_whole = !ferror(out);
  if (fclose(out) == 0 && is_whole) return text;
  free(text);
  return NULL;
}
