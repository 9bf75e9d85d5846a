#include "imperative/copy/rules.h"

#include <inttypes.h>
#include <math.h>

static bool has_fill(const ol_target *target) { return target->fill.dtype != OL_DTYPE_ANY; }

static ol_dtype common_dtype(const ol_target *target, ol_contents contents) {
  if (!contents.dtypes && !contents.has_missing)
    return contents.empty_dtypes ? ol_promote_all(contents.empty_dtypes) : target->if_empty;
  if (!contents.dtypes) return has_fill(target) ? target->fill.dtype : OL_FLOAT64;
  // NumPy would promote uint64 and a signed dtype to float64.
  bool is_unsigned = contents.has_large_integer;
  for (ol_dtype_set rest = contents.dtypes; rest && is_unsigned; rest &= rest - 1)
    is_unsigned = !ol_is_inexact((ol_dtype)__builtin_ctzll(rest));
  return is_unsigned ? OL_UINT64 : ol_promote_all(contents.dtypes);
}

// The dtype never depends on whether a fill is used, so that all batches of some data have one.
static ol_dtype dtype_of_whole(const ol_target *target, ol_dtype own, bool has_missing) {
  if (target->normalizes)
    return target->dtype != OL_FLOAT64 && ol_promote(own, OL_FLOAT32) == OL_FLOAT32 ? OL_FLOAT32
                                                                                    : OL_FLOAT64;
  if (target->dtype != OL_DTYPE_ANY) return target->dtype;
  const bool needs_float =
      has_fill(target) ? ol_is_inexact(target->fill.dtype) : has_missing && own != OL_BOOL;
  return needs_float && !ol_is_inexact(own) ? OL_FLOAT64 : own;
}

// The final dtype may depend on the other parts. So this one takes a dtype that holds its values
// and the fill as they are, and nothing is rounded twice.
static ol_dtype dtype_of_part(const ol_target *target, ol_dtype own, bool has_missing) {
  if (target->normalizes) return OL_FLOAT64;
  if (target->dtype != OL_DTYPE_ANY) return target->dtype;
  if (!has_missing) return own;
  const ol_dtype fill = has_fill(target) ? target->fill.dtype : OL_FLOAT64;
  if (ol_is_inexact(own) || ol_is_inexact(fill))
    return ol_promote(ol_promote(own, fill), OL_FLOAT64);
  return own == OL_UINT64 ? own : OL_INT64;
}

ol_status ol_choose_rules(const ol_target *target, ol_contents contents, ol_rules *rules) {
  const ol_dtype own = common_dtype(target, contents);
  const bool is_unasked = !ol_has_dtype(target);
  *rules = (ol_rules){
      .dtype =
          (target->is_part ? dtype_of_part : dtype_of_whole)(target, own, contents.has_missing),
      .checks = true,
      .must_be_exact = is_unasked,
      .has_fill = has_fill(target) && !(target->is_part && is_unasked && !contents.has_missing)};
  if (contents.dtypes) OL_TRY(ol_conversion_check(rules->dtype, own));
  if (rules->has_fill) return ol_store_exactly("fill", &target->fill, rules->dtype, &rules->fill);
  if (contents.has_missing && ol_is_inexact(rules->dtype))
    ol_convert_value(rules->dtype, rules->fill.bytes, OL_FLOAT64, &(double){NAN});
  return OL_OK;
}

static OL_COLD ol_status refuse_misfits(const ol_rules *rules) {
  const bool is_signed = ol_dtypes[rules->misfit.dtype].kind == OL_KIND_SIGNED;
  uint64_t bits = 0;
  ol_convert_value(OL_UINT64, &bits, rules->misfit.dtype, rules->misfit.item.bytes);
  const bool is_negative = is_signed && (int64_t)bits < 0;
  const char *sign = is_negative ? "-" : "", *dtype = ol_dtypes[rules->dtype].name;
  if (is_negative) bits = -bits;
  if (ol_is_integer(rules->dtype))
    return ol_fail(OL_ERROR_OVERFLOW, "the integer %s%" PRIu64 " doesn't fit %s", sign, bits,
                   dtype);
  return ol_fail(OL_ERROR_VALUE,
                 "the values together need %s, which would round the integer %s%" PRIu64
                 "; pass a dtype, or for missing values an integer fill, as in "
                 "to_variable(value, fill=0)",
                 dtype, sign, bits);
}

ol_status ol_rules_verdict(const ol_rules *rules) {
  if (OL_LIKELY(!ol_rules_are_broken(rules))) return OL_OK;
  if (rules->misfits) return refuse_misfits(rules);
  const int64_t count = rules->missing;
  return ol_fail(OL_ERROR_VALUE,
                 "%" PRId64 " missing value%s (None, null, NA or NaN) can't become %s; pass a "
                 "float dtype, or a fill, as in to_variable(value, fill=0)",
                 count, count == 1 ? "" : "s", ol_dtypes[rules->dtype].name);
}

ol_status ol_store_exactly(const char *name, const ol_number *number, ol_dtype dtype,
                           ol_item *item) {
  const ol_dtype from = number->dtype;
  if (ol_dtypes[from].kind == OL_KIND_COMPLEX && ol_dtypes[dtype].kind != OL_KIND_COMPLEX)
    return ol_fail(OL_ERROR_TYPE, "a complex %s can't become %s", name, ol_dtypes[dtype].name);
  ol_convert_value(dtype, item->bytes, from, number->item.bytes);
  if (ol_is_inexact(dtype) || dtype == from) return OL_OK;
  // An integer that wrapped, and a float that was cut, both differ by more than float64 rounds.
  double given = 0, held = 0;
  ol_convert_value(OL_FLOAT64, &given, from, number->item.bytes);
  ol_convert_value(OL_FLOAT64, &held, dtype, item->bytes);
  const bool has_saturated = ol_is_inexact(from) && given >= (dtype == OL_UINT64 ? 0x1p64 : 0x1p63);
  if (given == held && !has_saturated) return OL_OK;
  return ol_fail(OL_ERROR_VALUE, "%s=%.17g doesn't fit %s; pass another %s, or another dtype", name,
                 given, ol_dtypes[dtype].name, name);
}
