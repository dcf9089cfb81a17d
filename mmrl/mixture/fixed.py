"""Drawing samples from datasets in fixed proportions."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray


class FixedMixture:
    """Each dataset is gone through in a new order every epoch. `drawn` is the whole state."""

    def __init__(self, sizes: Sequence[int], weights: Sequence[float], seed: Sequence[int]) -> None:
        self._sizes = sizes
        self._weights = weights
        self._seed = seed
        self._orders: dict[int, tuple[int, NDArray[np.int64]]] = {}
        self.drawn = [0] * len(sizes)

    def draw(self) -> tuple[int, int]:
        """A dataset and a sample in it. The dataset furthest behind its share goes next."""
        candidates = (index for index, weight in enumerate(self._weights) if weight)
        dataset = min(candidates, key=lambda index: (self.drawn[index] + 0.5) / self._weights[index])
        epoch, position = divmod(self.drawn[dataset], self._sizes[dataset])
        self.drawn[dataset] += 1
        if dataset not in self._orders or self._orders[dataset][0] != epoch:
            rng = np.random.default_rng([*self._seed, dataset, epoch])
            self._orders[dataset] = (epoch, rng.permutation(self._sizes[dataset]))
        return dataset, int(self._orders[dataset][1][position])
