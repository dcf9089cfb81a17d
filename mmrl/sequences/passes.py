"""The forward pass that suits a model."""

from collections.abc import Sequence

from mmrl.models.policy import Policy
from mmrl.sequences.episode import Group, TrainSequence
from mmrl.sequences.forward import ForwardPass, SharedPass
from mmrl.sequences.micro_batches import MicroBatch, cpu_budget, plain_micro_batches, shared_micro_batches
from mmrl.sequences.plain_pass import PlainPass


def forward_pass(policy: Policy) -> ForwardPass:
    return SharedPass(policy.backbone) if policy.backbone else PlainPass(policy)


def reading_batches(policy: Policy, groups: Sequence[Group[TrainSequence]]) -> list[MicroBatch]:
    """For passes without gradient, which keep no more activations than checkpointed ones."""
    budget = cpu_budget(checkpointing=True)
    if policy.backbone:
        return shared_micro_batches(groups, budget)
    return plain_micro_batches(groups, budget, policy.family.cross_attends)
