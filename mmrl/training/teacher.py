"""A frozen model that reads a student's responses, after its own prompt and with its own vision features."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from mmrl.config.plan import Plan
from mmrl.config.schema import Config
from mmrl.models.loading import load_policy
from mmrl.models.prompt import Picture, Prompt
from mmrl.models.viewer import text_part
from mmrl.objectives.divergence import divergence
from mmrl.records.sample import Sample
from mmrl.rollout.harness import Harness
from mmrl.scoring.rubric import Rubric
from mmrl.sequences.distribution import Distribution
from mmrl.sequences.episode import Group, TrainSequence, Turn
from mmrl.sequences.forward import States
from mmrl.sequences.logprobs import by_chunks, projected_scores
from mmrl.sequences.passes import forward_pass, reading_batches
from mmrl.training.teacher_inputs import labelled_crop, teacher_model

DEPTHS = (0.25, 0.5, 0.75)
ANSWER_HINT = "\nThe right answer is: {}\nGive it as if you had found it yourself."
CROP_HINT = "\nThe last picture is a close-up of the region that matters."


class Teacher:
    def __init__(self, plan: Plan, device: torch.device, views: Path) -> None:
        settings = teacher_model(plan.stages[0])
        self._policy = policy = load_policy(settings, plan.stages[0].media, device=device)
        policy.keep_features_on_disk()
        self._forward, self._views = forward_pass(policy), views
        self._vocabulary = len(policy.family.chat.tokenizer)  # output layers are padded beyond it, each in its own way
        self._stage: tuple[Config, Harness] | None = None
        self._banned_ids = policy.banned_ids
        word = policy.family.chat.reply_ids("a")[:1]
        with torch.no_grad(), policy.autocast():
            self._head = self._forward.read([Group(Prompt(word), [TrainSequence(turns=[Turn(word)])])]).head

    def prompt(self, config: Config, rubric: Rubric, shown: Sample) -> Prompt:
        """The student's, and whatever else the teacher sees."""
        family, sees = self._policy.family, config.teacher and config.teacher.sees
        if not sees:
            return self._harness(config).prompt(rubric, shown)
        (*earlier, last), media, tools = self._harness(config).chat(rubric, shown)
        parts = list(last["content"])
        if sees == "answer":
            parts.append(text_part(ANSWER_HINT.format(rubric.right_answer(shown, family.view_of(shown)))))
        else:
            parts += [{"type": "image"}, text_part(CROP_HINT)]
            media = [*media, labelled_crop(rubric.task, shown)]
        return family.prompt([*earlier, last | {"content": parts}], media, tools, rubric.thinks)

    @torch.no_grad()
    def read(self, groups: Sequence[Group[TrainSequence]], distribution: Distribution, keeps_states: bool) -> None:
        """Give each trained turn the teacher's log-probabilities, or its hidden states: logits would be far larger."""
        policy, copies = self._policy, {own: _without_features(own) for group in groups for own in group.episodes}
        originals = {copy: own for own, copy in copies.items()}
        for batch in reading_batches(policy, [Group(g.prompt, [copies[own] for own in g.episodes]) for g in groups]):
            with policy.autocast():
                states = self._forward.read(batch)
                values = states.hidden
                if not keeps_states:
                    values = projected_scores(
                        states.head, values, states.targets, self._as_own(distribution), policy.kernels
                    )
            for copy, row in states.by_sequence(values.cpu()).items():
                turns = [turn for turn in originals[copy].turns if turn.trained]
                for turn, part in zip(turns, row.split([len(turn.ids) for turn in turns]), strict=True):
                    turn.teacher = part.clone()  # a view would take the whole pass's along to another rank

    @torch.no_grad()
    def inner_states(self, group: Group[TrainSequence]) -> list[Tensor]:
        """For each sequence, those that predict its trained tokens, at DEPTHS: [tokens, layers, width]."""
        policy, found = self._policy, dict[TrainSequence, Tensor]()
        assert policy.backbone is not None
        for batch in reading_batches(policy, [group]):
            with policy.autocast(), policy.backbone.tapped(DEPTHS) as layers:
                found |= self._forward.read(batch).by_sequence(torch.stack(layers, 1).cpu())
        return [found[sequence] for sequence in group.episodes]

    def divergences(self, states: States, distribution: Distribution, beta: float) -> Tensor:
        """Of the student's `states` from those that `read` has left, over the vocabulary and with gradient."""
        taught = torch.cat([alike[0].teacher_rows for alike in states.scored])
        if not len(taught):  # the pass only keeps its rank in step
            return states.hidden.new_zeros(len(states.hidden), dtype=torch.float32)

        def of_chunk(ours: Tensor, theirs: Tensor, offsets: Tensor) -> Tensor:
            with torch.no_grad():
                wanted = self._as_own(distribution).log_probs(self._head(theirs), offsets)
            given = distribution.log_probs(states.head(ours), offsets)
            return divergence(given[:, : self._vocabulary], wanted[:, : self._vocabulary], beta)

        columns = states.hidden, self._policy.kernels.upload(taught), states.targets[1]
        return by_chunks(of_chunk, states.head.out_features, *columns)

    def _harness(self, config: Config) -> Harness:
        if self._stage is None or self._stage[0] is not config:
            self._policy.family.limit_media(config.media)
            self._policy.set_train_vision(False)  # which forgets the features of other limits
            self._stage = config, Harness(self._policy.family, config.rollout, "train", self._views)
        return self._stage[1]

    def _as_own(self, distribution: Distribution) -> Distribution:
        return replace(distribution, banned_ids=self._banned_ids)


def _without_features(sequence: TrainSequence) -> TrainSequence:
    """Its later turns' pictures hold what the student has computed from them."""

    def anew(picture: Picture) -> Picture:
        return replace(picture, pixels=None, features=None)

    turns = [Turn(turn.ids, tuple(map(anew, turn.pictures)), turn.trained) for turn in sequence.turns]
    return TrainSequence(turns=turns)
