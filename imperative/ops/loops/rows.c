#include "imperative/ops/loops/rows.h"

#include "imperative/engine/scratch.h"
#include "imperative/ops/loops/vector_math.h"

enum { BAND = 2048 / OL_VECTOR_BYTES };

#define ELEMENT float
#define EXP ol_exp_floats
#define LOG logf
#define LOGS ol_log_floats
#define LEAST_EXPONENT (-87.0F)
#include "imperative/ops/loops/rows_typed.h"

#define ELEMENT double
#define EXP ol_exp_doubles
#define LOGS ol_log_doubles
#define LOG log
#define LEAST_EXPONENT (-708.0)
#include "imperative/ops/loops/rows_typed.h"

const ol_rows OL_AT_LEVEL(ol_rows) = {loops_float, loops_double};
