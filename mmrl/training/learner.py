"""From scored episodes to updated weights."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from mmrl.config.schema import Config
from mmrl.console import say_once
from mmrl.errors import RunError
from mmrl.models.policy import Policy
from mmrl.models.prompt import Prompt
from mmrl.objectives.losses import Tokens, Totals, kl_estimate
from mmrl.objectives.methods import build_objective
from mmrl.parallel.team import Team
from mmrl.rollout.distribution import Distribution
from mmrl.rollout.episode import Episode, Group, Turn
from mmrl.training.balance import balanced
from mmrl.training.micro_batches import MicroBatch, plain_micro_batches, shared_micro_batches, token_budget
from mmrl.training.optimiser import Optimiser
from mmrl.training.passes import PlainPass, SharedPass

SUMS = ("loss", "gap", "sampled_tokens", "capped_tokens", "kl", "scored_tokens")
Measured = dict[str, float | None]


@dataclass
class Pass:
    """A micro-batch, with what stays fixed over its batch's updates."""

    groups: MicroBatch
    counts: bool = True  # False for one that only keeps a process in step with the others
    old_logprobs: Tensor | None = None
    reference_logprobs: Tensor | None = None


class Learner:
    """One stage's learning. Every process calls each method, with or without groups."""

    def __init__(self, policy: Policy, config: Config, team: Team) -> None:
        self._policy = policy
        self._config = config
        self._team = team
        self.objective = build_objective(config)
        self.distribution = Distribution()
        if not self.objective.imitates:
            rollout, stop_ids = config.rollout, policy.family.chat.stop_ids
            self.distribution = Distribution(rollout.temperature, policy.banned_ids, stop_ids, rollout.min_new_tokens)
        self.forward = SharedPass(policy.backbone) if policy.backbone else PlainPass(policy)
        self.optimiser = Optimiser(policy, config.train, team)
        self._budget = token_budget(config, policy.device.type)
        word = policy.family.chat.reply_ids("a")[:1]  # now: the tokenizer is not safe beside a thread that samples
        self._idle = Group(Prompt(word), [Episode(turns=[Turn(word)])])

    def learn(self, groups: Sequence[Group], learning_rate: float, staleness: int = 0) -> Measured:
        """`staleness` is the number of steps learned since the weights that sampled the groups."""
        passes, totals, any_gradient = self.prepare(groups)
        if not any_gradient:
            return {"loss": 0.0, "grad_norm": 0.0, "logprob_gap": None}
        measured = self.backward(passes, totals)
        self._check_gap(measured["logprob_gap"], staleness)
        measured["grad_norm"] = self.optimiser.update(learning_rate)
        for _ in range(self._config.train.updates_per_batch - 1):
            self.backward(passes, totals)
            self.optimiser.update(learning_rate)
        return measured

    def prepare(self, groups: Sequence[Group]) -> tuple[list[Pass], Totals, bool]:
        """The passes to run here, the whole batch's counts, and whether any process has a gradient to give."""
        parts = [[part for episode in group.episodes for part in episode.parts()] for group in groups]
        useful = [
            Group(group.prompt, [e for e in own if any(e.token_advantages) or (e.trained_tokens and self.objective.kl)])
            for group, own in zip(groups, parts, strict=True)
        ]
        useful = balanced(useful, self._team)
        batches = shared_micro_batches(useful, self._budget) if self._policy.backbone else plain_micro_batches(useful)
        if self._policy.backbone and sum(map(len, batches)) > sum(bool(group.episodes) for group in useful):
            say_once(f"A group is over train.micro_batch_tokens ({self._budget}), so its prompt is read again.")
        own = sum(len(group.episodes) for group in groups), sum(e.trained_tokens for own in parts for e in own)
        episodes, tokens, pass_counts = zip(*self._team.gather((*own, len(batches))), strict=True)
        passes = [Pass(batch) for batch in batches]
        if self._policy.sharded:
            passes += [Pass([self._idle], counts=False) for _ in range(max(pass_counts) - len(passes))]
        if self.objective.kl:
            with torch.no_grad(), self.optimiser.at_reference():
                for one in passes:
                    one.reference_logprobs = self._logprobs(one)
        rollout = self._config.rollout
        return passes, Totals(sum(episodes), sum(tokens), rollout.max_new_tokens * rollout.max_turns), any(pass_counts)

    def backward(self, passes: Sequence[Pass], totals: Totals) -> Measured:
        """Leave the whole batch's gradient on the weights."""
        sums: Counter[str] = Counter()
        for one in passes:
            tokens = _tokens(one, self._logprobs(one))
            loss = self.objective.loss(tokens, totals)
            loss.backward()
            sums.update({"loss": loss.item(), **self._measure(tokens)})
        self.optimiser.sum_gradients()
        total = dict(zip(SUMS, self._team.sum([sums[name] for name in SUMS]), strict=True))
        sampled = total["sampled_tokens"]
        measured: Measured = {"loss": total["loss"], "logprob_gap": total["gap"] / sampled if sampled else None}
        if total["scored_tokens"]:
            measured["kl"] = total["kl"] / total["scored_tokens"]
        if sampled and self.objective.importance:
            measured["importance_capped"] = total["capped_tokens"] / sampled
        return measured

    def _logprobs(self, one: Pass) -> Tensor:
        with self._policy.autocast():
            return self._policy.run(partial(self.forward, one.groups, self.distribution))

    @torch.no_grad()
    def _measure(self, tokens: Tokens) -> dict[str, float]:
        drift = tokens.drift
        sums = {"gap": float(drift.abs().sum()), "sampled_tokens": float(tokens.sampled.sum())}
        if importance := self.objective.importance:
            sums["capped_tokens"] = float((drift > math.log(importance.cap)).sum())
        if tokens.reference_logprobs is not None:
            sums["kl"] = float(kl_estimate(tokens.logprobs, tokens.reference_logprobs, tokens.mask).sum())
            sums["scored_tokens"] = float(tokens.mask.sum())
        return sums

    def _check_gap(self, gap: float | None, staleness: int) -> None:
        bound = self._config.max_logprob_gap(staleness)
        if gap is None or bound is None or gap <= bound:
            return
        cause = (
            f"The responses came from weights {staleness} steps old: lower train.lr or rollout.max_staleness."
            if staleness
            else "The sampler has other weights or settings than the learner, such as a quantised model or cache, or "
            "a server that another run is using."
        )
        raise RunError(
            f"sampler and learner differ by {gap:.3g} in a token's log-probability, on average, which is over "
            f"train.max_logprob_gap ({bound:g}). The step was not learned. {cause}"
        )


def _tokens(one: Pass, logprobs: Tensor) -> Tokens:
    episodes = [episode for group in one.groups for episode in group.episodes]

    def padded(rows: list[list[float]]) -> Tensor:
        return pad_sequence([torch.tensor(row) for row in rows], batch_first=True).to(logprobs)

    if one.old_logprobs is None:
        one.old_logprobs = logprobs.detach()
    return Tokens(
        logprobs,
        one.old_logprobs,
        padded([episode.token_advantages for episode in episodes]),
        padded([[float(one.counts)] * episode.trained_tokens for episode in episodes]).bool(),
        one.reference_logprobs,
        logprobs.new_tensor([episode.tokens_elsewhere for episode in episodes]),
        padded([episode.sampler_logprobs for episode in episodes]),
    )
