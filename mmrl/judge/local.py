"""A judge in this process. Its rating is the mean over the allowed replies, by its probabilities for them."""

from collections.abc import Sequence

import torch

from mmrl.config.schema import JudgeSettings, MediaSettings, ModelSettings
from mmrl.judge.questions import Question
from mmrl.models.chat import conversation
from mmrl.models.loading import choose_device, load_policy
from mmrl.sequences.distribution import Distribution
from mmrl.sequences.episode import Group, TrainSequence, Turn
from mmrl.sequences.passes import forward_pass, reading_batches


class LocalModel:
    def __init__(self, settings: JudgeSettings, media: MediaSettings) -> None:
        model = ModelSettings(name=settings.model, device=settings.device)
        # With its index, as a thread that samples ahead has another current GPU.
        device = torch.empty(0, device=choose_device(model)).device
        self._policy = policy = load_policy(model, media, device=device)
        self._forward = forward_pass(policy)

    def rate(self, questions: Sequence[Question]) -> list[float | str]:
        return [self._rate(question) for question in questions]

    @torch.no_grad()
    def _rate(self, question: Question) -> float | str:
        family = self._policy.family
        prompt = family.prompt(conversation(None, question.text, len(question.images)), question.images)
        replies = [TrainSequence(turns=[Turn(family.chat.reply_ids(choice)[:-1])]) for choice in question.ratings]
        if len(prompt.ids) + max(len(reply.ids) for reply in replies) > family.context_length:
            return f"a question of {len(prompt.ids)} tokens is over its context of {family.context_length}"
        scores: dict[TrainSequence, torch.Tensor] = {}
        with self._policy.autocast():
            for batch in reading_batches(self._policy, [Group(prompt, replies)]):
                rated = (reply for row in batch for reply in row.episodes)
                scores.update(zip(rated, self._forward(batch, Distribution()).sum(1), strict=True))
        logprobs = torch.stack([scores[reply] for reply in replies])
        return float(logprobs.softmax(0) @ logprobs.new_tensor(list(question.ratings.values())))
