"""Calls rows_pybind11.cpp."""

import numpy as np
import rows_pybind11 as rows

matrix = np.arange(6, dtype=np.float32).reshape(2, 3)
rows.scale(matrix[:, 0], 10)
print("row sums:", rows.row_sums(matrix).tolist())
print("total:", rows.Total(np.ones((256, 1024), np.float32)).result())
