"""The language model run on packed tokens, with the caller deciding which of them see each other."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from mmrl.models.blocks import checkpointed
from mmrl.models.cpu import HalfPacks
from mmrl.models.kernels import Kernels
from mmrl.models.llama_stack import LLAMA_LIKE, LlamaStack
from mmrl.models.mixing import Mixing
from mmrl.models.module_stack import ModuleStack
from mmrl.models.projection import Decoding, Projection
from mmrl.models.prompt import Prompt, Segment
from mmrl.models.shared_family import SharedFamily
from mmrl.models.stack import Compute, Pass, Stack
from mmrl.models.vision import VisionEncoder


class Backbone:
    def __init__(self, model: Any, family: SharedFamily, kernels: Kernels, cache_mb: int) -> None:
        self._model = model
        self._family = family
        self.kernels = kernels
        self._packs = HalfPacks()
        self.vision = VisionEncoder(model, family, kernels, cache_mb)
        self.decoder = model.get_decoder()
        self._layers = list(self.decoder.layers)
        self._cap: float | None = getattr(self.decoder.config, "final_logit_softcapping", None)
        self._pictures_see_ahead = getattr(self.decoder.config, "use_bidirectional_attention", None) == "vision"
        self.head = (
            _CappedHead(model.get_output_embeddings(), self._cap) if self._cap else model.get_output_embeddings()
        )
        # Runs a layer's computation. Sharding replaces it, so that the layer's weights are whole meanwhile.
        self.run_layer: Callable[[Any, Compute, Tensor], Tensor] = checkpointed
        self._stack = self._new_stack(None)
        self._taps: dict[int, list[Tensor]] = {}

    @contextmanager
    def tapped(self, depths: Sequence[float]) -> Iterator[list[Tensor]]:
        """Yields a list, to which a pass adds its wanted places' states after the layers at these shares of all."""
        last, states = len(self._layers) - 1, list[Tensor]()
        # The last layer computes only the wanted places.
        self._taps = {max(min(round(share * (last + 1)), last) - 1, 0): states for share in depths}
        try:
            yield states
        finally:
            self._taps = {}

    def join_weights(self) -> None:
        self._stack.join_weights()

    @contextmanager
    def weights_fixed(self, packed: bool) -> Iterator[Compute]:
        """Look up and convert the weights once, for many small passes. Yields the function that gives the logits."""
        decoding = Decoding(self._packs if packed and self.kernels.dtype == torch.float32 else None)
        head = Projection([self._model.get_output_embeddings()], self.kernels, decoding)
        usual, self._stack = self._stack, self._new_stack(decoding)
        try:
            yield lambda hidden: _capped(head(hidden)[0], self._cap)
        finally:
            self._stack = usual

    def _new_stack(self, decoding: Decoding | None) -> Stack:
        if self.decoder.config.model_type in LLAMA_LIKE:
            return LlamaStack(self.decoder, self.kernels, decoding)
        return ModuleStack(self.decoder, self._family, self.kernels, decoding)

    def positions(self, segments: Sequence[Segment], start: int = 0) -> Tensor:
        """Position ids, [axes, tokens], for segments that follow each other."""
        parts = []
        for segment in segments:
            parts.append(self._positions_from_zero(segment) + start)
            start = int(parts[-1].max()) + 1
        return torch.cat(parts, dim=1)

    def _positions_from_zero(self, segment: Segment) -> Tensor:
        if not isinstance(segment, Prompt):
            return self._family.positions(self._model, segment)
        if segment.positions is None:
            segment.positions = self._family.positions(self._model, segment)
        return segment.positions

    def read(self, segments: Sequence[Segment], positions: Tensor, mixing: Mixing, wanted: Sequence[int]) -> Tensor:
        """The last hidden states at the `wanted` places of the packed segments."""
        ids, upload = torch.tensor([id_ for segment in segments for id_ in segment.ids]), self.kernels.upload
        images = ahead = None
        if pictures := [picture for segment in segments for picture in segment.pictures]:
            is_picture = torch.isin(ids, torch.tensor(self._family.placeholder_ids))
            images = upload(is_picture.nonzero()[:, 0]), self.vision.features(pictures)
            ahead = _rest_of_run(is_picture) if self._pictures_see_ahead else None
        return self.hidden_states(upload(ids), upload(positions), mixing, images, ahead, upload(wanted))

    def hidden_states(
        self,
        ids: Tensor,
        positions: Tensor,
        mixing: Mixing,
        images: tuple[Tensor, Tensor] | None = None,
        ahead: Tensor | None = None,
        wanted: Tensor | None = None,
    ) -> Tensor:
        """[tokens, hidden], from tensors on the device. `images` are the placeholders' places and their features."""
        hidden = self.decoder.get_input_embeddings()(ids)
        inner: Sequence[Tensor] = ()  # Qwen3-VL adds further features of the vision tower after its first layers
        if images:
            places, (first, *inner) = images[0], images[1].to(hidden.dtype).unbind(1)
            hidden = hidden.index_copy(0, places, first)

        def run_layer(index: int, compute: Compute, hidden: Tensor) -> Tensor:
            hidden = self.run_layer(self._layers[index], compute, hidden)
            if index in self._taps:
                self._taps[index].append(hidden[wanted])
            return hidden.index_add(0, places, inner[index]) if index < len(inner) else hidden

        positions = positions[:, None] if len(positions) > 1 else positions
        with self.kernels.autocast(False):  # the layers cast for themselves, and it would widen their norms
            return self._stack(hidden, Pass(ids, positions, mixing, run_layer, ahead, wanted))


class _CappedHead(nn.Module):
    def __init__(self, linear: nn.Linear, cap: float) -> None:
        super().__init__()
        self.linear, self.cap, self.out_features = linear, cap, linear.out_features

    def forward(self, hidden: Tensor) -> Tensor:
        return _capped(self.linear(hidden), self.cap)


def _capped(logits: Tensor, cap: float | None) -> Tensor:
    """Gemma keeps its logits within a bound. In bfloat16, the three steps would each add to their rounding."""
    return (logits.float() / cap).tanh() * cap if cap else logits


def _rest_of_run(is_picture: Tensor) -> Tensor:
    """For each token of a picture, how many of the picture's follow it; 0 for text."""
    runs: Tensor = is_picture.unique_consecutive(return_counts=True)[1]
    return (runs.cumsum(0).repeat_interleave(runs) - 1 - torch.arange(len(is_picture))) * is_picture
