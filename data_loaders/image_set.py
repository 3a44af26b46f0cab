"""The record that image loaders return."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class ImageSet:
    """Images `(n, height, width)` with a label each.

    Images that share a value in `groups` (one person's) must stay on one side of a split. `None` means
    that all are independent. `names` holds file names where there are any.
    """

    images: np.ndarray
    labels: np.ndarray
    groups: np.ndarray | None = None
    names: np.ndarray | None = None
