"""Running the vision tower no more often than its weights demand."""

import itertools
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from threading import Thread
from typing import Any

import torch
from torch import Tensor

from mmrl.models import cpu
from mmrl.models.feature_store import FeatureStore
from mmrl.models.kernels import Kernels
from mmrl.models.packing import pack
from mmrl.models.prompt import Picture
from mmrl.models.shared_family import SharedFamily

Pixels = dict[str, Tensor]
PREPARING_THREADS = 8
PICTURES_AHEAD = 256  # at 12 MB each, at the default limit on pixels


class VisionEncoder:
    """Caches features while the tower is frozen, and prepared pixels while it trains."""

    def __init__(self, model: Any, family: SharedFamily, kernels: Kernels, cache_mb: int) -> None:
        self._model, self._kernels = model, kernels
        self._threads = None  # a CPU has no cores to spare
        if kernels.device.type == "cuda":  # each would else start a thread for every core, and slow the launches
            self._threads = ThreadPoolExecutor(
                PREPARING_THREADS, initializer=_use_one_core, initargs=(torch.get_num_threads(),)
            )
        self.is_trained = False
        self.images_encoded = 0
        self._family = family
        self.cache_mb = cache_mb
        self.open_store: Callable[[], FeatureStore] | None = None
        self.forget()

    def forget(self) -> None:
        self._cache: OrderedDict[Hashable, dict[str, Tensor]] = OrderedDict()
        self._held: dict[Hashable, Tensor] | None = None
        self._ahead: dict[Hashable, Future[Pixels]] = {}
        self.cached_bytes = 0
        self._store = self.open_store() if self.open_store else None

    def prepare_ahead(self, pictures: Iterable[Picture]) -> None:
        """Decode and resize these in threads, in order, while the GPU works. Those asked for before are let go."""
        if self._threads:
            new = {p.key: p for p in itertools.islice(pictures, PICTURES_AHEAD) if p.key not in self._cache}
            self._ahead = {key: self._ahead.get(key) or self._threads.submit(self._prepare, new[key]) for key in new}

    @contextmanager
    def holding(self, held: dict[Hashable, Tensor]) -> Iterator[None]:
        """Keep features in `held` and reuse them, for a sampler, whose weights stand still."""
        self._held = held
        try:
            yield
        finally:
            self._held = None

    def features(self, pictures: Sequence[Picture]) -> Tensor:
        """[image tokens, layers that take them, hidden] for the pictures in order."""
        held = {} if self._held is None else self._held
        new = {picture.key: picture for picture in pictures if picture.key not in held}
        if not self.is_trained:
            held.update(self._frozen_features(new))
            for picture in pictures:
                picture.features = held[picture.key]
        elif new:
            encoded = self._encode(list(new.values()), self._pixels(list(new.values())))
            held.update(
                zip(new, encoded.split([self._family.feature_count(picture) for picture in new.values()]), strict=True)
            )
        return torch.cat([held[picture.key] for picture in pictures])

    def _frozen_features(self, pictures: dict[Hashable, Picture]) -> dict[Hashable, Tensor]:
        features = {}
        for key, picture in pictures.items():
            known = (self._recall(picture) or {}).get("features") if picture.features is None else picture.features
            if known is None and self._store and (known := self._store.get(picture)) is not None:
                self._remember(picture, {"features": known})
            if known is not None:
                features[key] = self._kernels.upload(known)
        missing = [picture for key, picture in pictures.items() if key not in features]
        counts, prepared = list(map(self._family.feature_count, missing)), self._prepared(missing)
        # On a CPU one at a time, as a picture's rounding would else depend on what the cache happened to hold.
        for run in pack(counts, self._kernels.read_tokens() if self._threads and missing else 0):
            with torch.no_grad():
                encoded = self._encode([missing[index] for index in run], list(itertools.islice(prepared, len(run))))
            for index, part in zip(run, encoded.split([counts[index] for index in run]), strict=True):
                features[missing[index].key] = part
                if self._store:
                    self._store.put(missing[index], part)
                if self.cache_mb:  # nothing waits for this copy: only later copies to the device read it
                    self._remember(missing[index], {"features": part.to("cpu", non_blocking=True)})
        return features

    def _pixels(self, pictures: Sequence[Picture]) -> list[dict[str, Tensor]]:
        for picture in pictures:
            picture.pixels = picture.pixels or self._recall(picture)
        missing = [picture for picture in pictures if picture.pixels is None]
        for picture, pixels in zip(missing, self._prepared(missing), strict=True):
            picture.pixels = pixels
            self._remember(picture, pixels)
        return [picture.pixels for picture in pictures if picture.pixels]

    def _prepared(self, pictures: Sequence[Picture]) -> Iterator[Pixels]:
        if not self._threads:
            return map(self._prepare, pictures)
        started = [
            self._ahead.pop(p.key) if p.key in self._ahead else self._threads.submit(self._prepare, p) for p in pictures
        ]
        return (future.result() for future in started)

    def _prepare(self, picture: Picture) -> Pixels:
        pixels, kernels = picture.pixels or self._family.pixels(picture), self._kernels
        return {
            name: kernels.staged(part.to(kernels.dtype)) if part.is_floating_point() else part
            for name, part in pixels.items()
        }

    def _encode(self, pictures: Sequence[Picture], inputs: Sequence[Pixels]) -> Tensor:
        self.images_encoded += sum(len(picture.files) for picture in pictures)
        pixels = {}
        for name, first in inputs[0].items():  # grids stay on the host, which reads them
            parts = [tensors[name] for tensors in inputs]
            pixels[name] = torch.cat(list(map(self._kernels.upload, parts)) if first.is_floating_point() else parts)
        with self._kernels.autocast(), cpu.FastLinears() if self._kernels.device.type == "cpu" else nullcontext():
            return self._family.encode(self._model, pixels, self._kernels)

    def _recall(self, picture: Picture) -> dict[str, Tensor] | None:
        if picture.key in self._cache:
            self._cache.move_to_end(picture.key)
        return self._cache.get(picture.key)

    def _remember(self, picture: Picture, tensors: dict[str, Tensor]) -> None:
        self._cache[picture.key] = tensors
        self.cached_bytes += _bytes(tensors)
        while self.cached_bytes > self.cache_mb * 2**20:
            self.cached_bytes -= _bytes(self._cache.popitem(last=False)[1])


def _use_one_core(usual: int) -> None:
    torch.get_num_threads()  # at a thread's first use, torch would set its own number
    torch.set_num_threads(1)
    # That is also the number for threads yet to start, so another thread puts it back.
    restoring = Thread(target=torch.set_num_threads, args=(usual,))
    restoring.start()
    restoring.join()


def _bytes(tensors: dict[str, Tensor]) -> int:
    return sum(tensor.nbytes for tensor in tensors.values())
