"""From scored episodes to updated weights."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from mmrl.config.schema import Config
from mmrl.models.policy import Policy
from mmrl.models.prompt import Prompt
from mmrl.objectives.losses import entropies_to_rank, entropy_floor
from mmrl.objectives.objective import build_objective
from mmrl.objectives.preference import gains
from mmrl.objectives.tokens import Tokens, Totals
from mmrl.parallel.world import World
from mmrl.sequences.distribution import Distribution
from mmrl.sequences.episode import GOLD, Group, TrainSequence, Turn
from mmrl.sequences.micro_batches import MicroBatch, token_counts
from mmrl.sequences.passes import forward_pass
from mmrl.sequences.plain_pass import cut_at_pictures
from mmrl.sequences.window import training_groups
from mmrl.training.learn.balance import balanced
from mmrl.training.learn.gap import GapGuard
from mmrl.training.learn.measures import SUMS, Measured, Sums, gaps_of, measured, pass_sums
from mmrl.training.learn.optimizer import Optimizer
from mmrl.training.learn.planner import Choice, PassPlanner
from mmrl.training.part import HiddenStates
from mmrl.training.teacher import Teacher


@dataclass
class MicroBatchState:
    """A micro-batch, with what stays fixed over its batch's updates."""

    groups: MicroBatch
    counts: bool = True  # False for one that only keeps a rank in step with the others
    old_logprobs: Tensor | None = None
    reference_logprobs: Tensor | None = None
    is_uncertain: Tensor | None = None

    @property
    def episodes(self) -> list[TrainSequence]:
        return [episode for group in self.groups for episode in group.episodes]

    @property
    def mask(self) -> Tensor:
        return _padded([[float(self.counts)] * episode.trained_tokens for episode in self.episodes]).bool()


@dataclass
class MiniBatch:
    """The part of a batch that makes one update."""

    passes: list[MicroBatchState]
    totals: Totals
    choice: Choice


class Learner:
    """One stage's learning. Every rank calls each method, with or without groups."""

    def __init__(
        self,
        policy: Policy,
        config: Config,
        world: World,
        optimizer: Optimizer | None = None,
        teacher: Teacher | None = None,
        allowed_ids: tuple[int, ...] = (),
    ) -> None:
        self._policy = policy
        self._config = config
        self._world = world
        self.objective = build_objective(config)
        self.distribution = Distribution()
        if not config.train.imitates:
            rollout, stop_ids = config.rollout, policy.family.chat.stop_ids
            self.distribution = Distribution(
                rollout.temperature, policy.banned_ids, stop_ids, rollout.min_new_tokens, allowed_ids
            )
        self.forward = forward_pass(policy)
        self._divergences = None
        if teacher and (settings := self.objective.settings).distills_vocabulary:
            beta = 1 if settings.distill_beta is None else settings.distill_beta
            self._divergences = partial(teacher.divergences, distribution=self.distribution, beta=beta)
        self.optimizer = optimizer or Optimizer(policy, config.train, world)
        self._planner = PassPlanner(policy, config, world, self.optimizer)
        self._guard = GapGuard()
        word = policy.family.chat.reply_ids("a")[:1]  # now: the tokenizer is not safe beside a thread that samples
        self._idle = Group(Prompt(word), [TrainSequence(turns=[Turn(word)])])

    def learn(
        self,
        groups: Sequence[Group],
        learning_rate: float,
        staleness: int = 0,
        step: int = 0,
        slots: Sequence[int] | None = None,
    ) -> Measured:
        """Update the weights. `staleness` counts the steps since the groups were sampled, and `step` the stage's.

        `slots` are the groups' places among those of all ranks, which decide their mini-batches.
        """
        mini_batches = self._mini_batches(groups, range(len(groups)) if slots is None else slots, step)
        updates: list[Sums] = []
        norms: list[float] = []
        trained_tokens = 0
        for mini in mini_batches * self._config.train.updates_per_batch:
            self._planner.return_to(mini.choice)
            updates.append(self._gradient(mini.passes, mini.totals))
            mini.choice, trained_tokens = self._planner.choice, trained_tokens + mini.totals.tokens
            bound = self._config.max_logprob_gap(staleness)
            if not norms and not self._guard.allows(gaps_of(updates[0]), bound, staleness):
                self._policy.model.zero_grad()
                break
            norms.append(self.optimizer.update(learning_rate))
        figures = measured(updates[: len(mini_batches)], self.objective)
        figures["grad_norm"] = fmean(norms[: len(mini_batches)] or [0.0])
        if not self._config.train.imitates:
            figures["clip_fraction"] = sum(sums["clipped"] for sums in updates) / max(trained_tokens, 1)
        return figures

    def prepare(self, groups: Sequence[Group], step: int = 0) -> tuple[list[MicroBatchState], Totals, bool]:
        """The passes to run here, the whole batch's counts, and whether any rank has a gradient to give."""
        useful = [part for group in groups for part in self._rows(group, self._counts)]
        passes, any_gradient = self._passes(balanced(useful, self._world))
        if self.objective.settings.needs_reference:
            with torch.no_grad(), self.optimizer.at_reference():
                for micro in passes:
                    micro.reference_logprobs = self._scores(micro)
        if share := self.objective.settings.top_entropy:
            self._find_uncertain(passes, share)
        return passes, self._totals(groups, step), any_gradient

    def backward(self, passes: list[MicroBatchState], totals: Totals) -> Measured:
        """One update's gradient, which is left on the weights."""
        return measured([self._gradient(passes, totals)], self.objective)

    @torch.no_grad()
    def logprobs(self, groups: Sequence[Group]) -> list[dict[TrainSequence, Tensor]]:
        """For each group, those of the trained tokens in its sequences that have an advantage. They are on the host."""
        useful = [self._rows(group, lambda sequence: any(sequence.token_advantages)) for group in groups]
        rows: dict[TrainSequence, Tensor] = {}
        for micro in self._passes([part for parts in useful for part in parts])[0]:
            rows.update(zip(micro.episodes, self._scores(micro).cpu(), strict=True))
        return [{own: rows[own][: own.trained_tokens] for part in parts for own in part.episodes} for parts in useful]

    @torch.no_grad()
    def hidden_states(self, groups: Sequence[Group]) -> HiddenStates:
        found: dict[Turn, Tensor] = {}

        def read(micro: MicroBatchState) -> Tensor:
            states = self.forward.read(micro.groups)
            for sequence, row in states.by_sequence(states.hidden).items():
                turns = [turn for turn in sequence.turns if turn.trained]
                found.update(zip(turns, row.split([len(turn.ids) for turn in turns]), strict=True))
            return states.hidden

        trained = [part for group in groups for part in self._rows(group, lambda own: own.trained_tokens > 0)]
        for micro in self._passes(trained)[0]:
            with self._policy.autocast():
                self._policy.run(partial(read, micro))
        width = self._policy.model.get_output_embeddings().in_features
        return HiddenStates(found, torch.zeros(0, width, device=self._policy.device))

    def _rows(self, group: Group, wanted: Callable[[TrainSequence], bool]) -> list[Group[TrainSequence]]:
        """The wanted sequences of its episodes, by the prompt that they follow."""
        cut = cut_at_pictures if self._policy.family.cross_attends else lambda sequence: [sequence]
        parts = training_groups(group)
        return [
            Group(own.prompt, [row for whole in own.episodes for row in cut(whole) if wanted(row)]) for own in parts
        ]

    def _passes(self, groups: Sequence[Group[TrainSequence]]) -> tuple[list[MicroBatchState], bool]:
        """This rank's, and whether any rank has one."""
        passes = [MicroBatchState(batch) for batch in self._planner.plan(groups)]
        most_passes = max(self._world.gather(len(passes)))
        if self._policy.sharded:
            passes += [MicroBatchState([self._idle], counts=False) for _ in range(most_passes - len(passes))]
        return passes, most_passes > 0

    def _mini_batches(self, groups: Sequence[Group], slots: Sequence[int], step: int) -> list[MiniBatch]:
        """Those with a gradient to give. Each holds whole groups, so that a prompt is still read once."""
        count, mini_batches = self._config.train.updates_per_pass, list[MiniBatch]()
        parts = [list(groups)]
        if count > 1:
            own = {slot: group for slot, group in zip(slots, groups, strict=True) if group.episodes}
            in_order = sorted(slot for of_rank in self._world.gather(list(own)) for slot in of_rank)
            parts = [[own[slot] for slot in run if slot in own] for run in np.array_split(in_order, count)]
        for part in parts:
            passes, totals, any_gradient = self.prepare(part, step)
            if not any_gradient:
                continue
            if mini_batches and not self._config.train.imitates:  # the first update will have changed the weights
                with torch.no_grad():
                    for micro in passes:
                        self._tokens(micro)
            mini_batches.append(MiniBatch(passes, totals, self._planner.choice))
        return mini_batches

    def _gradient(self, passes: list[MicroBatchState], totals: Totals) -> Sums:
        """Gradient accumulation over the micro-batches, and the sum over ranks. Smaller passes may replace these."""
        totals = self._with_gains(passes, totals, self._world)
        while (sums := self._accumulate(passes, totals)) is None:
            self._policy.model.zero_grad()  # part of the failed pass's gradient has been added
            passes[:] = _regrouped(passes, self._planner.plan_smaller([g for micro in passes for g in micro.groups]))
            totals = self._with_gains(passes, totals, World())
        self.optimizer.sum_gradients()
        return dict(zip(SUMS, self._world.all_reduce([float(sums[name]) for name in SUMS]), strict=True))

    def _accumulate(self, passes: Sequence[MicroBatchState], totals: Totals) -> dict[str, Tensor | float] | None:
        """None if the GPU ran out of memory. The sums stay on it, so that the host can prepare the next pass."""
        sums: dict[str, Tensor | float] = dict.fromkeys(SUMS, 0.0)
        with suppress(torch.OutOfMemoryError):
            for micro in passes:
                self._policy.keep_whole(self._planner.keeps_weights_whole and micro is not passes[-1])
                tokens = self._tokens(micro)
                loss = self.objective.loss(tokens, totals)
                loss.backward()
                sums["tokens"] += token_counts(micro.groups)[0] * micro.counts
                for name, value in {"loss": loss.detach(), **pass_sums(tokens, totals, self.objective)}.items():
                    sums[name] += value.double()
            return sums
        return None

    @torch.no_grad()
    def _with_gains(self, passes: Sequence[MicroBatchState], totals: Totals, world: World) -> Totals:
        """If the sides of any pair are in different passes, a pass without gradient tells each of the other."""
        if not self.objective.preference:
            return totals
        sides = [{episode.side for episode in micro.episodes} for micro in passes]
        if not any(world.gather(any(side and side.other not in own for own in sides for side in own))):
            return totals
        found = dict(totals.gains)
        for tokens in map(self._tokens, passes):
            found |= {side: gain for side, gain in zip(tokens.sides, gains(tokens).tolist(), strict=True) if side}
        return replace(totals, gains={side: gain for of_rank in world.gather(found) for side, gain in of_rank.items()})

    def _is_imitated(self, episode: TrainSequence) -> bool:
        return self.objective.imitation is not None and episode.origin == GOLD

    def _counts(self, episode: TrainSequence) -> bool:
        """Whether it can change the gradient. One that cannot costs no work."""
        without_advantage = self.objective.needs_zero_advantages or self._is_imitated(episode)
        return any(episode.token_advantages) or (without_advantage and episode.trained_tokens > 0)

    def _totals(self, groups: Sequence[Group], step: int) -> Totals:
        episodes = [episode for group in groups for episode in group.episodes]
        imitated = [episode.trained_tokens for episode in episodes if self._is_imitated(episode)]
        tokens = sum(part.trained_tokens for episode in episodes for part in episode.sequences())
        chosen = [episode for episode in episodes if episode.side and episode.side.role == "chosen"]
        counts = {
            "episodes": len(episodes) - len(imitated),
            "tokens": tokens - sum(imitated),
            "imitated_tokens": sum(imitated),
            "records": len({episode.side.pair[0] for episode in chosen if episode.side}),
            "chosen_tokens": sum(episode.trained_tokens for episode in chosen),
        }
        sums = dict(zip(counts, map(int, self._world.all_reduce(list(counts.values()))), strict=True))
        rollout = self._config.rollout
        return Totals(**sums, gains={}, max_new_tokens=rollout.max_new_tokens * rollout.max_turns, step=step)

    @torch.no_grad()
    def _find_uncertain(self, passes: Sequence[MicroBatchState], share: float) -> None:
        """Mark the tokens or turns of highest entropy. The threshold is the whole batch's, so it takes a pass."""
        by_turn, ranked, entropies = self.objective.settings.top_entropy_of == "turns", [torch.zeros(0)], []
        for micro in passes:
            rows = []
            for episode, row in zip(micro.episodes, self._scores(micro, with_entropy=True)[..., 1].cpu(), strict=True):
                sizes = [len(turn.ids) for turn in episode.turns if turn.trained] if by_turn else None
                units, of_tokens = entropies_to_rank(row[: episode.trained_tokens], sizes)
                ranked += [units] * (micro.counts and not self._is_imitated(episode))
                rows.append(of_tokens)
            entropies.append(pad_sequence(rows, batch_first=True))
        floor = entropy_floor(torch.cat(self._world.gather(torch.cat(ranked))), share)
        for micro, own in zip(passes, entropies, strict=True):
            micro.is_uncertain = self._policy.kernels.upload(own >= floor)

    def _scores(self, micro: MicroBatchState, with_entropy: bool = False, with_divergence: bool = False) -> Tensor:
        further = self._divergences if with_divergence else None
        with self._policy.autocast():
            return self._policy.run(partial(self.forward, micro.groups, self.distribution, with_entropy, further))

    def _tokens(self, micro: MicroBatchState) -> Tokens:
        with_entropy, episodes = bool(self.objective.settings.entropy_bonus), micro.episodes
        scores, upload = self._scores(micro, with_entropy, with_divergence=True), self._policy.kernels.upload
        logprobs, taught = scores[..., 0] if scores.ndim == 3 else scores, None
        if self.objective.settings.distill_from == "token" and micro.counts:
            taught = upload(pad_sequence([episode.teacher_rows for episode in episodes], batch_first=True))

        def column(values: Iterable[float]) -> Tensor:
            return upload(list(values), logprobs.dtype)[:, None]

        sampler = upload(_padded([episode.sampler_logprobs for episode in episodes]), logprobs.dtype)
        is_stale = column(episode.is_stale for episode in episodes).bool()
        if micro.old_logprobs is None:  # no update has been made yet
            micro.old_logprobs = torch.where(is_stale, sampler, logprobs.detach())
        return Tokens(
            logprobs,
            micro.old_logprobs,
            upload(_padded([episode.token_advantages for episode in episodes]), logprobs.dtype),
            upload(micro.mask),
            micro.reference_logprobs,
            elsewhere=column(episode.tokens_elsewhere for episode in episodes),
            sampler_logprobs=sampler.masked_fill(is_stale, torch.nan),
            is_reference=column(episode.origin == GOLD for episode in episodes).bool(),
            kl_weights=column(episode.kl_weight for episode in episodes),
            entropies=scores[..., 1] if with_entropy else None,
            is_uncertain=micro.is_uncertain,
            teacher_logprobs=taught,
            divergences=scores[..., -1] if self._divergences else None,
            sides=[episode.side for episode in episodes],
        )


def _regrouped(passes: Sequence[MicroBatchState], batches: Sequence[MicroBatch]) -> list[MicroBatchState]:
    """The passes' episodes in other micro-batches, with what was fixed for each."""
    regrouped = [MicroBatchState(batch) for batch in batches]
    for name in ("old_logprobs", "reference_logprobs", "is_uncertain"):
        if all(getattr(micro, name) is not None for micro in passes):
            rows = {
                episode: row[: episode.trained_tokens]
                for micro in passes
                for episode, row in zip(micro.episodes, getattr(micro, name), strict=True)
            }
            for micro in regrouped:
                setattr(micro, name, pad_sequence([rows[episode] for episode in micro.episodes], batch_first=True))
    return regrouped


def _padded(rows: list[list[float]]) -> Tensor:
    return pad_sequence([torch.tensor(row) for row in rows], batch_first=True)
