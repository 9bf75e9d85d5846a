"""The rows of docs/benchmarks.md, by table. Each maps a row's title to the words that are shown."""

TABLES = {
    "loading": {
        "a DataLoader of decoded images": "a DataLoader of decoded images, with no model",
        "a DataLoader of decoded images, peak PSS": "the peak memory of that",
        "JPEG into ResNet-18, NCHW": "the same with JPEG decoding and ResNet-18",
        "training a recommender from Parquet": "training a recommender from Parquet",
        "an epoch of a tokenized Hugging Face data set": "a tokenized data set, with no model",
    },
    "models": {
        "MiniLM, warm: 1x16 tokens": "MiniLM, one sentence of 16 tokens",
        "MiniLM, warm: 32x128 tokens": "MiniLM, 32 sentences of 128 tokens",
        "MiniLM, cold: start to first embedding": "MiniLM, from start to the first result",
        "an SGD step, 784-256-10, batch 256": "an SGD step of a 784-256-10 network",
    },
    "batches": {
        "64 crops, half flipped, to normalised NCHW float32": "64 image crops, normalised",
        "256 dicts of 2 arrays, 2 numbers and a string": "`collate` of 256 dicts",
        "256 pairs of a torch tensor and a label": "`collate` of 256 torch tensors and labels",
        "pad 256 token lists, with a mask": "256 token lists, padded, with a mask",
        "32 shuffled rows of up to 512 tokens, padded": "32 shuffled Arrow lists, padded",
        "16 images to a 640x640 canvas of uint8": "16 images on a 640x640 canvas",
        "a shuffled epoch of a map, normalised": "a shuffled epoch of a file, normalised",
        "a shuffled epoch of a map, as it is": "the same with no conversion",
    },
    "tables": {
        "table, 100,000 rows of 32 mixed columns": "an Arrow table, 100,000 by 32",
        "table, a tenth of its values null": "the same with a tenth of its values null",
        "table, 1,000,000 rows of 3 columns": "an Arrow table, 1,000,000 by 3",
        "pandas DataFrame, 100,000 rows of 32": "a pandas DataFrame, 100,000 by 32",
        "record batch, 256 rows of 32": "a record batch, 256 by 32",
        "a list of 64 images": "a list of 64 images",
        "to_variable(list of 1,000 floats)": "a list of 1,000 floats",
    },
    "sharing": {
        "to_variable(a), 8 KiB": "`to_variable(array)`, at any size",
        "v.numpy()": "`v.numpy()`",
        "from_dlpack(torch tensor)": "`from_dlpack(tensor)`, from torch",
        "sharing an Arrow column": "`to_variable(column)`, from PyArrow",
        "the nanobind caster keeps an ndarray": "a nanobind function keeps an array",
        "a stream of 38 MB batches from a worker": "a 38 MB batch from another process",
    },
    "copies": {
        "copy 64 B": "copying 64 bytes",
        "copy 64 B from C": "copying 64 bytes, from C",
        "copy 4 MiB": "copying 4 MiB",
        "copy 64 MiB": "copying 64 MiB",
        "4096x4096 float32 transposed": "transposing 4096 by 4096",
        "float32 to float16, 64 MiB": "float32 to float16, 64 MiB",
        "stack of 64 arrays of 3x224x224 float32": "stacking 64 images",
        "a queued copy and its wait, 256 KiB": "a queued copy of 256 KiB, and its wait",
        "pickle and load, 4 MiB": "pickling and loading 4 MiB",
    },
    "operators": {
        "x + y, 16 float32": "`x + y`, 16 floats",
        "x + y, 64 MiB": "`x + y`, 64 MiB",
        "x[3, 4] += 1, 16 by 16": "`x[3, 4] += 1`",
        "np.concatenate([x, x]), 16 by 16": "`np.concatenate([x, x])`, 16 by 16",
        "list(x[3]), 1000 by 1000": "`list(row)`, 1,000 elements",
        "list(x[:100].ravel()), 1000 by 1000": "the same with 100,000",
    },
    "allocators": {
        "replay of MiniLM: first pass": "MiniLM's allocations, the first pass",
        "replay of MiniLM: later passes": "MiniLM's allocations, later passes",
        "replay of pandas: first pass": "a pandas job's allocations, the first pass",
        "replay of pandas: later passes": "a pandas job's allocations, later passes",
        "C: 64 B to 4 KiB, one thread": "64 bytes to 4 KiB",
        "C: 64 B to 4 KiB, freed by another thread": "the same, freed by another thread",
        "C: 4 KiB to 1 MiB, one thread": "4 KiB to 1 MiB",
        "C: 1 to 64 MiB, one thread": "1 to 64 MiB",
        "C: 64 to 512 B, 10,000 live": "64 to 512 bytes, with 10,000 live",
        "a*b+c under numpy_allocator, 64 MiB": "NumPy's `a*b+c` on the pool, 64 MiB",
        "a*b+c under numpy_allocator, 32 bytes": "NumPy's `a*b+c` on the pool, 32 bytes",
    },
    "testing": {
        "--onloan-debug, sklearn.svm.tests.test_svm": "scikit-learn's SVM tests",
        "debug_allocator(), a + a of 1,000 floats": "a loop of `a + a`, 1,000 floats",
    },
}

# The README's rows and the chart's bars. Their words must do without a table around them.
HEADLINES = {
    "whole programs against each one's best peer": "ten torch programs on the pool",
    "a DataLoader of decoded images": "a DataLoader with no decoding and no model",
    "JPEG into ResNet-18, NCHW": "the same with JPEG decoding and ResNet-18",
    "training a recommender from Parquet": "training a recommender from Parquet",
    "64 crops, half flipped, to normalised NCHW float32": "64 image crops to a normalised batch",
    "pad 256 token lists, with a mask": "256 token lists, padded, with a mask",
    "table, 100,000 rows of 32 mixed columns": "a 100,000 by 32 Arrow table to float32",
    "to_variable(a), 8 KiB": "`to_variable(array)`, at any size",
    "from_dlpack(torch tensor)": "`from_dlpack(tensor)`, from torch",
    "replay of MiniLM: first pass": "the pool on a model's allocations, the first pass",
    "replay of MiniLM: later passes": "the same on later passes",
}

# The areas that those rows come from. All of the first one's are published.
AREAS = (
    *("programs", "loaders", "inference", "training", "batching", "padding", "tables"),
    *("conversions", "borrowing", "exchange", "processes", "copying", "elementwise", "indexing"),
    *("replay", "allocators", "testing"),
)
