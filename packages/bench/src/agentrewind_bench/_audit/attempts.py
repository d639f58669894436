"""The attempts of one audit, a column per field."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Integers = NDArray[np.int64]
type Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class Attempts:
    """In an order that depends only on their values. Tasks and repositories are numbered by name, from 0."""

    place: list[str]
    """Where each came from, to begin a message with."""
    task: Integers
    success: Flags
    tokens: Floats
    score: Floats
    """NaN where there is none."""
    task_score: Floats | None
    repository: Integers | None
    counts: list[Integers] | None
    """Each attempt's `running_counts`, when the file has no scores."""
    left_out: int
    notes: list[str]
