"""Sparse design matrices for regression on named features.

This replaces scikit-learn's `DictVectorizer`, whose import would double the start-up time.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np


def build_design_matrix(samples: Sequence[Mapping[str, float]]) -> tuple[Any, list[str]]:
    """Returns a SciPy CSR array with one row per sample, and the sorted names of its columns."""
    from scipy import sparse  # Slow to import, and most recognition does not need it.

    names = sorted(set().union(*samples))
    column_indices = {name: index for index, name in enumerate(names)}
    rows = np.repeat(np.arange(len(samples)), list(map(len, samples)))
    columns = [column_indices[name] for sample in samples for name in sample]
    values = [float(value) for sample in samples for value in sample.values()]
    return sparse.csr_array((values, (rows, columns)), shape=(len(samples), len(names))), names
