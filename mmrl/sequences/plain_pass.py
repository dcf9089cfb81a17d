"""The learner's forward pass on the plain path: a padded batch through the model's own forward."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from mmrl.errors import UserError
from mmrl.models.plain_inputs import batch_inputs
from mmrl.models.policy import Policy, decoder_of
from mmrl.sequences.episode import TrainSequence
from mmrl.sequences.forward import ForwardPass, States
from mmrl.sequences.micro_batches import MicroBatch, distinct


class PlainPass(ForwardPass):
    """Each distinct response is a row, after its own copy of the prompt."""

    def __init__(self, policy: Policy) -> None:
        if policy.model.config.is_encoder_decoder:
            raise UserError(f"{policy.base}: is an encoder-decoder model. mmrl scores tokens only in a decoder.")
        super().__init__(policy.kernels)
        self._policy = policy

    def read(self, batch: MicroBatch) -> States:
        policy, kernels = self._policy, self._policy.kernels
        scored = [(group.prompt, alike) for group in batch for alike in distinct(group.episodes)]
        inputs = batch_inputs(policy, [[prompt, *alike[0].turns] for prompt, alike in scored], "right")
        # No token sees the padding after it, and attention is faster without a mask.
        inputs["attention_mask"] = torch.ones_like(inputs["attention_mask"])
        hidden, head = _hidden_states(policy.model, inputs)
        predictors = [
            row * hidden.shape[1] + len(prompt.ids) + place - 1
            for row, (prompt, alike) in enumerate(scored)
            for place, is_trained in enumerate(alike[0].loss_mask)
            if is_trained
        ]
        hidden = hidden.flatten(0, 1).index_select(0, kernels.upload(predictors))
        return self._states(head, hidden, [alike for _, alike in scored])


def cut_at_pictures(sequence: TrainSequence) -> list[TrainSequence]:
    """Sequences that train each turn beside only the pictures that had arrived by then.

    Under cross-attention, transformers lets the tokens before the first picture see every later one.
    """
    turns, total = sequence.turns, sequence.trained_tokens + sequence.tokens_elsewhere
    cuts = [0, *(place for place, turn in enumerate(turns) if place and turn.pictures), len(turns)]
    parts = []
    for start, end in itertools.pairwise(cuts):
        part = replace(sequence, turns=[*(replace(turn, trained=False) for turn in turns[:start]), *turns[start:end]])
        part.tokens_elsewhere = total - part.trained_tokens
        parts.append(part)
    return parts


def _hidden_states(model: Any, inputs: dict[str, Any]) -> tuple[Tensor, Any]:
    """What the output layer would get, [rows, tokens, hidden], and what turns some of that into the model's logits."""
    head = model.get_output_embeddings()
    seen: dict[str, Any] = {}

    def project_one(_: Any, arguments: tuple[Tensor]) -> Tensor:
        seen["hidden"] = arguments[0]
        return arguments[0][:1, :1]

    with (
        decoder_of(model).register_forward_hook(lambda _, __, output: seen.update(decoded=type(output))),
        head.register_forward_pre_hook(project_one),
        head.register_forward_hook(lambda _, __, logits: seen.update(logits=logits, values=logits.clone())),
    ):
        logits = model(**inputs, use_cache=False).logits
    is_unchanged = logits is seen["logits"] and torch.equal(logits, seen["values"])
    return seen["hidden"], head if is_unchanged else _OwnLogits(model, seen["decoded"])


class _OwnLogits:
    """For a model that scales or caps its logits, each in its own way: its forward pass, without the decoder."""

    def __init__(self, model: Any, decoder_output: type) -> None:
        self._model, self._decoder_output = model, decoder_output
        self._head = model.get_output_embeddings()
        self.out_features = self._head.out_features

    def __call__(self, hidden: Tensor) -> Tensor:
        word = torch.full((1, 1), self._model.generation_config.pad_token_id, device=hidden.device)
        with (
            _answering(decoder_of(self._model), self._decoder_output(last_hidden_state=hidden[None, :1])),
            self._head.register_forward_pre_hook(lambda *_: hidden[None]),
        ):
            logits: Tensor = self._model(input_ids=word, use_cache=False).logits[0]
        return logits


@contextmanager
def _answering(module: Any, output: Any) -> Iterator[None]:
    usual = vars(module).get("forward")
    module.forward = lambda *_, **__: output
    try:
        yield
    finally:
        del module.forward
        if usual:
            module.forward = usual
