"""Writes the table of `make demo`: python examples/digits_table.py OUT.parquet

These are the 1,797 handwritten digits that come with scikit-learn (Alpaydin and Kaynak, 1998; CC BY 4.0).
"""

import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.datasets import load_digits

digits, out = load_digits(), Path(sys.argv[1])
images = digits.images.astype("float32")
# Three partial views of each image stand in for the modalities.
views = {"rows": images.sum(axis=2), "columns": images.sum(axis=1), "centre": images[:, 3:5, 2:6].reshape(-1, 8)}
out.parent.mkdir(parents=True, exist_ok=True)
pq.write_table(pa.table({"label": digits.target} | {name: list(view) for name, view in views.items()}), out)
