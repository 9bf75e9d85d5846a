// Checks Arrow arrays against their type, and describes their values as chunks.
#pragma once

#include "imperative/arrow/data.h"
#include "imperative/arrow/types.h"
#include "imperative/copy/table.h"

// The rows of all arrays together.
OL_CHECKED ol_status ol_arrow_count_rows(const ol_arrow_data *data, int64_t *rows);

// Adds the chunks of all arrays to `column`, and completes the type's shape.
OL_CHECKED ol_status ol_arrow_add_chunks(const ol_arrow_data *data, ol_arrow_type *type,
                                         ol_table *table, ol_column *column);
