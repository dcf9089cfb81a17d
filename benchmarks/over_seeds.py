"""An interval that covers the variation between seeds."""

import numpy as np
from scipy import stats

from mmrl.stats.intervals import written


def with_interval(differences: np.ndarray) -> str:
    """Student's, from one paired difference for each seed."""
    interval = stats.ttest_1samp(differences, 0).confidence_interval() if differences.std() else None
    return written(differences.mean(), interval, signed=True)
