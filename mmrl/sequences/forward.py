"""The learner's forward pass: log-probabilities of the trained tokens of a micro-batch's episodes."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from mmrl.models.backbone import Backbone
from mmrl.models.kernels import Kernels
from mmrl.models.mixing import GroupMixing
from mmrl.models.prompt import Segment
from mmrl.sequences.distribution import Distribution
from mmrl.sequences.episode import TrainSequence
from mmrl.sequences.logprobs import projected_scores
from mmrl.sequences.micro_batches import MicroBatch, distinct


class States(NamedTuple):
    """What predicts each trained token of a micro-batch's distinct sequences."""

    head: Any  # from hidden states to logits
    hidden: Tensor  # [tokens, width]
    targets: Tensor  # [2, tokens]: each one's id, and its offset within its turn
    scored: list[list[TrainSequence]]  # in the order of their tokens; equal ones together

    def by_sequence(self, values: Tensor) -> dict[TrainSequence, Tensor]:
        rows = values.split([alike[0].trained_tokens for alike in self.scored])
        return {sequence: row for alike, row in zip(self.scored, rows, strict=True) for sequence in alike}


class ForwardPass(ABC):
    def __init__(self, kernels: Kernels) -> None:
        self._kernels = kernels

    def __call__(
        self,
        batch: MicroBatch,
        distribution: Distribution,
        with_entropy: bool = False,
        further: Callable[[States], Tensor] | None = None,
    ) -> Tensor:
        """Log-probabilities, [episodes, trained tokens], padded with zeros.

        A last axis may add the entropy, and then a `further` value for each token.
        """
        states = self.read(batch)
        flat = projected_scores(states.head, states.hidden, states.targets, distribution, self._kernels, with_entropy)
        rows = states.by_sequence(torch.column_stack([flat, further(states)]) if further else flat)
        return pad_sequence([rows[episode] for group in batch for episode in group.episodes], batch_first=True)

    @abstractmethod
    def read(self, batch: MicroBatch) -> States: ...

    def _states(self, head: Any, hidden: Tensor, scored: list[list[TrainSequence]]) -> States:
        turns = (turn for alike in scored for turn in alike[0].turns if turn.trained and turn.ids)
        targets = np.concatenate([(turn.ids, np.arange(len(turn.ids))) for turn in turns], 1)
        return States(head, hidden, self._kernels.upload(torch.from_numpy(targets)), scored)


class SharedPass(ForwardPass):
    """Each prompt goes through the model once, forward and backward, however many responses it has."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__(backbone.kernels)
        self._backbone = backbone

    def read(self, batch: MicroBatch) -> States:
        backbone = self._backbone
        # All prompts come first. Responses are in order of length, as a kernel for batches takes equal ones together.
        segments: list[Segment] = [group.prompt for group in batch]
        positions = [backbone.positions([prompt]) for prompt in segments]
        responses = [sorted(distinct(group.episodes), key=lambda alike: len(alike[0].ids)) for group in batch]
        prompt_lengths = [len(group.prompt.ids) for group in batch]
        predictors: list[int] = []  # for each trained token, the place whose output predicts it
        end = sum(prompt_lengths)
        for index, prompt_end in enumerate(itertools.accumulate(prompt_lengths)):
            start = int(positions[index].max()) + 1
            for episode, *_ in responses[index]:
                segments += episode.turns
                positions.append(backbone.positions(episode.turns, start))
                predictors += [end + i - 1 if i else prompt_end - 1 for i, on in enumerate(episode.loss_mask) if on]
                end += positions[-1].shape[1]
        lengths = [[len(alike[0].ids) for alike in of_group] for of_group in responses]
        mixing = GroupMixing(backbone.kernels, prompt_lengths, lengths)
        hidden = backbone.read(segments, torch.cat(positions, 1), mixing, predictors)
        return self._states(backbone.head, hidden, [alike for of_group in responses for alike in of_group])
