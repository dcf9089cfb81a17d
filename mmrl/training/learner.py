"""From scored episodes to updated weights."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import torch
from accelerate import Accelerator
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from mmrl.config.schema import Config
from mmrl.console import say_once
from mmrl.errors import RunError
from mmrl.models.policy import Policy
from mmrl.objectives.losses import Tokens, Totals, kl_estimate
from mmrl.objectives.methods import build_objective
from mmrl.rollout.distribution import Distribution
from mmrl.rollout.episode import Group
from mmrl.training.checkpoints import OPTIMISER_FILE, REFERENCE_FILE
from mmrl.training.micro_batches import MicroBatch, plain_micro_batches, shared_micro_batches
from mmrl.training.passes import PlainPass, SharedPass

SUMS = ("loss", "gap", "sampled_tokens", "kl", "scored_tokens")


class Learner:
    """One stage's optimiser. The weights that it starts from are the reference for KL."""

    def __init__(self, policy: Policy, config: Config, accelerator: Accelerator) -> None:
        self._policy = policy
        self._config = config
        self._accelerator = accelerator
        self.objective = build_objective(config.train)
        self.distribution = Distribution()
        if not self.objective.imitates:
            rollout, stop_ids = config.rollout, policy.family.chat.stop_ids
            self.distribution = Distribution(rollout.temperature, policy.banned_ids, stop_ids, rollout.min_new_tokens)
        self.forward = SharedPass(policy, policy.backbone) if policy.backbone else PlainPass(policy)
        usual_budget = (4096 if policy.device.type == "cuda" else 2048) * (
            4 if config.model.activation_checkpointing else 1
        )
        self._budget = config.train.micro_batch_tokens or usual_budget
        self._weights = policy.trainable()
        self._optimiser = torch.optim.AdamW(self._weights.values(), weight_decay=config.train.weight_decay, fused=True)
        self._reference = {
            f"model.{name}": weight.detach().clone() for name, weight in self._weights.items() if self.objective.kl
        }

    def learn(self, groups: Sequence[Group], learning_rate: float) -> dict[str, float | None]:
        """Update on this rank's groups. Every rank calls this once a step, with or without groups."""
        self._optimiser.param_groups[0]["lr"] = learning_rate
        batches, totals, any_gradient = self.prepare(groups)
        if not any_gradient:
            return {"loss": 0.0, "grad_norm": 0.0, "logprob_gap": None}
        fixed: list[tuple[Tensor, Tensor | None]] = []
        measured = self.backward(batches, totals, fixed)
        measured["grad_norm"] = self._update()
        for _ in range(self._config.train.updates_per_batch - 1):
            self.backward(batches, totals, fixed)
            self._update()
        return measured

    def prepare(self, groups: Sequence[Group]) -> tuple[list[MicroBatch], Totals, bool]:
        """The passes to run here, the whole batch's counts, and whether any rank has a gradient to give."""
        parts = [[part for episode in group.episodes for part in episode.parts()] for group in groups]
        useful = [
            Group(group.prompt, [e for e in own if any(e.token_advantages) or (e.trained_tokens and self.objective.kl)])
            for group, own in zip(groups, parts, strict=True)
        ]
        batches = shared_micro_batches(useful, self._budget) if self._policy.backbone else plain_micro_batches(useful)
        if self._policy.backbone and sum(map(len, batches)) > sum(bool(group.episodes) for group in useful):
            say_once(f"A group is over train.micro_batch_tokens ({self._budget}), so its prompt is read again.")
        rollout, episodes = self._config.rollout, sum(len(group.episodes) for group in groups)
        count, tokens, passes = self._sum(
            [episodes, sum(part.trained_tokens for own in parts for part in own), len(batches)]
        )
        return batches, Totals(int(count), int(tokens), rollout.max_new_tokens * rollout.max_turns), passes > 0

    def backward(
        self, batches: Sequence[MicroBatch], totals: Totals, fixed: list[tuple[Tensor, Tensor | None]]
    ) -> dict[str, float | None]:
        """Leave the whole batch's gradient on the weights.

        `fixed` holds each pass's old and reference log-probabilities. The first call on a batch fills it.
        """
        sums: Counter[str] = Counter()
        for index, batch in enumerate(batches):
            first = index == len(fixed)
            reference = self._reference_logprobs(batch) if first else None
            with self._policy.autocast():
                logprobs = self.forward(batch, self.distribution)
            if first:
                fixed.append((logprobs.detach(), reference))
            episodes = [episode for group in batch for episode in group.episodes]
            lengths = torch.tensor([episode.trained_tokens for episode in episodes], device=logprobs.device)
            mask = torch.arange(logprobs.shape[1], device=logprobs.device) < lengths[:, None]
            advantages = pad_sequence([logprobs.new_tensor(e.token_advantages) for e in episodes], batch_first=True)
            elsewhere = lengths.new_tensor([episode.tokens_elsewhere for episode in episodes])
            tokens = Tokens(logprobs, fixed[index][0], advantages, mask, fixed[index][1], elsewhere)
            loss = self.objective.loss(tokens, totals)
            loss.backward()
            sums.update({"loss": loss.item(), **_measure(tokens, [episode.sampler_logprobs for episode in episodes])})
        self._share_gradients()
        total = dict(zip(SUMS, self._sum([sums[name] for name in SUMS]), strict=True))
        gap = total["gap"] / total["sampled_tokens"] if total["sampled_tokens"] else None
        kl = {"kl": total["kl"] / total["scored_tokens"]} if total["scored_tokens"] else {}
        return {"loss": total["loss"], "logprob_gap": gap, **kl}

    def save(self, folder: Path) -> None:
        state = self._optimiser.state
        tensors = {
            f"{name}:{key}": value
            for name, weight in self._weights.items()
            for key, value in state.get(weight, {}).items()
        }
        save_file(tensors, folder / OPTIMISER_FILE)
        if self._reference:
            save_file(self._reference, folder / REFERENCE_FILE)

    def load(self, folder: Path) -> None:
        device = str(self._policy.device)
        for entry, value in load_file(folder / OPTIMISER_FILE, device).items():
            name, _, key = entry.rpartition(":")
            self._optimiser.state[self._weights[name]][key] = value.clone()
        if self._reference:
            self._reference = {
                name: value.clone() for name, value in load_file(folder / REFERENCE_FILE, device).items()
            }

    def _reference_logprobs(self, batch: MicroBatch) -> Tensor | None:
        if not self._reference:
            return None
        with torch.no_grad(), self._policy.autocast():
            logprobs: Tensor = torch.func.functional_call(self.forward, self._reference, (batch, self.distribution))
        return logprobs

    def _share_gradients(self) -> None:
        """Sum once per update rather than in DDP's hooks, so that ranks may run different numbers of passes."""
        for weight in self._weights.values():
            if weight.grad is None:  # the vision tower on a batch of text, or a rank whose groups all tied
                weight.grad = torch.zeros_like(weight)
            if self._accelerator.num_processes > 1:
                torch.distributed.all_reduce(weight.grad)

    def _update(self) -> float:
        norm = torch.nn.utils.clip_grad_norm_(self._weights.values(), self._config.train.max_grad_norm)
        if not norm.isfinite():
            raise RunError("the gradient is not finite, so it was not applied. Try a lower train.lr.")
        self._optimiser.step()
        self._optimiser.zero_grad()
        return float(norm)

    def _sum(self, values: Sequence[float]) -> list[float]:
        local = torch.tensor(values, dtype=torch.float64, device=self._policy.device)
        return list(self._accelerator.reduce(local, "sum").tolist())


@torch.no_grad()
def _measure(tokens: Tokens, sampler_logprobs: list[list[float]]) -> dict[str, float]:
    sums = {}
    if sampled := [row for row, logprobs in enumerate(sampler_logprobs) if logprobs]:
        theirs = pad_sequence([tokens.logprobs.new_tensor(sampler_logprobs[row]) for row in sampled], batch_first=True)
        sums["gap"] = float((tokens.logprobs[sampled, : theirs.shape[1]] - theirs).abs().sum())
        sums["sampled_tokens"] = float(tokens.mask[sampled].sum())
    if tokens.reference_logprobs is not None:
        sums["kl"] = float(kl_estimate(tokens.logprobs, tokens.reference_logprobs, tokens.mask).sum())
        sums["scored_tokens"] = float(tokens.mask.sum())
    return sums
