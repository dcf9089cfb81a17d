"""What is settled before a model is asked anything: that every prompt and episode fits."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from mmrl.errors import SHOWN_PROBLEMS, UserError, raise_problems
from mmrl.media.video import Frames
from mmrl.models.chat import conversation
from mmrl.models.family import Family
from mmrl.models.prompt import Picture
from mmrl.models.shared_family import SharedFamily
from mmrl.records.sample import Sample
from mmrl.rollout.answer_lengths import AnswerLengths
from mmrl.rollout.harness import Harness
from mmrl.scoring.rubric import Rubric
from mmrl.scoring.task import Task

TOKENS_AROUND_IMAGE = 16  # more than any template adds to a placeholder
TOKENS_AROUND_TURN = 32


def check_samples(harness: Harness, rubric: Rubric, samples: Sequence[Sample]) -> None:
    harness.check_tools(rubric, samples)
    if harness.settings.action_tokens and harness.purpose == "train":
        _check_action_words(rubric, samples)
    if (task := rubric.task).interactive:
        _check_turns(harness, task, samples)
        samples = [replace(sample, images=sample.images[:1], image_index=None) for sample in samples]
    problems = filter(None, map(_PromptMeasure(harness, rubric).problem, samples))
    # Proving a clip's prompt too long takes decoding it, so the rest are not counted.
    raise_problems(list(islice(problems, SHOWN_PROBLEMS) if any(sample.video for sample in samples) else problems))


def check_demonstrations(harness: Harness, rubric: Rubric, samples: Sequence[Sample]) -> None:
    """A model taught answers that it has no room to finish would be scored on truncated ones."""
    limit, plain, problems = harness.settings.max_new_tokens, [], []
    too_long = "{}: the answer has {} tokens, over rollout.max_new_tokens ({})"
    for sample in samples:
        if not rubric.task.interactive and not harness.tools_for(rubric, sample):
            plain.append(sample)
            continue
        try:
            episode = harness.demonstration(rubric, sample, harness.prompt(rubric, harness.opened(rubric, sample)))
        except UserError as error:
            problems.append(str(error))
            continue
        if (length := max(len(turn.ids) for turn in episode.model_turns)) > limit:
            problems.append(too_long.format(sample.where, length, limit))
    overlong = AnswerLengths(harness.family, rubric, plain).over(limit)
    raise_problems(problems + [too_long.format(sample.where, length, limit) for sample, length in overlong])


def _check_action_words(rubric: Rubric, samples: Sequence[Sample]) -> None:
    if rubric.thinks:
        raise UserError("rollout.action_tokens leaves no tokens to reason with, so it goes with style: direct")
    if samples and not rubric.task.action_texts(samples[0]):
        raise UserError(
            f"rollout.action_tokens needs a task whose actions are words, such as gym, not {rubric.settings.task}"
        )


def _check_turns(harness: Harness, task: Task[Any], samples: Sequence[Sample]) -> None:
    """Refuse samples of which even a perfect episode would not fit the budgets."""
    family, settings, problems = harness.family, harness.settings, []
    limit = "rollout.max_turns" + (" (in mmrl eval, --max-turns)" if harness.purpose == "eval" else "")
    room = harness.loop.token_room
    for sample in samples:
        turns = task.least_turns(sample)
        screens = sample.images[: min(turns, settings.window or turns)]
        tokens = sum(family.image_token_count(image.size) for image in screens if image.size)
        if turns > harness.loop.max_turns:
            problems.append(f"{sample.where}: takes {turns} turns, over {harness.loop.max_turns}. Raise {limit}.")
        elif len(screens) - 1 > (settings.max_images or turns):
            problems.append(f"{sample.where}: shows {len(screens) - 1} further screens, over rollout.max_images")
        elif tokens > room:
            problems.append(
                f"{sample.where}: its screens take {tokens} tokens, over the {room} that an episode has room for. "
                "Lower media.max_pixels."
            )
    raise_problems(problems)


class _PromptMeasure:
    """Finds prompts that are too long once their media are expanded. None is ever truncated."""

    def __init__(self, harness: Harness, rubric: Rubric) -> None:
        self._harness, self._rubric = harness, rubric
        family, settings = harness.family, harness.settings
        self._limit = harness.loop.token_room
        self._reason = f"the model's context of {family.context_length} less {settings.max_new_tokens} new tokens"
        if settings.max_episode_tokens and settings.max_episode_tokens < family.context_length:
            self._reason = "rollout.max_episode_tokens less max_new_tokens"
        if settings.max_prompt_tokens and settings.max_prompt_tokens < self._limit:
            self._limit, self._reason = settings.max_prompt_tokens, "rollout.max_prompt_tokens"
        self._chat = family.chat.styled(rubric.thinks)
        self._template_tokens = len(
            family.with_bos(self._chat.prompt_ids(conversation(rubric.settings.system, "?", 0)))
        )

    def problem(self, sample: Sample) -> str | None:
        family, limit = self._harness.family, self._limit
        frames = family.frame_request(sample.video).expected() if sample.video else None
        system, text, offer = self._harness.wording(self._rubric, sample)
        expansion = sum(family.image_token_count(image.size) - 1 for image in sample.images if image.size)
        # A token is at least one byte, so most prompts pass without being tokenised.
        bound = self._template_tokens + len(text.encode()) + TOKENS_AROUND_IMAGE * len(sample.images) + expansion
        bound += sum(len(message.content.encode()) + TOKENS_AROUND_TURN for message in sample.history)
        if bound + (_video_bound(family, frames) if frames else 0) <= limit and not (offer.system or offer.schemas):
            return None
        if (characters := len(text) + sum(len(message.content) for message in sample.history)) > 100 * max(limit, 1):
            excess = f"{characters} characters, too long for {limit} tokens ({self._reason})"
            return f"{sample.where}: the prompt has {excess}"
        if frames:
            messages = conversation(system, text, 1, sample.history)
            counts_ids = isinstance(family, SharedFamily)  # any other needs the decoded frames
            expected = counts_ids and family.prompt(messages, [frames], offer.schemas, self._rubric.thinks)
            if expected and len(expected.ids) + len(frames.files) <= limit:  # the true times may take a token more each
                return None
            length, advice = len(self._harness.prompt(self._rubric, sample).ids), " or lower media.max_frames"
        else:
            ids = self._chat.prompt_ids(conversation(system, text, len(sample.images), sample.history), offer.schemas)
            length, advice = len(family.with_bos(ids)) + expansion, " or lower media.max_pixels" if expansion else ""
        excess = f"{length} tokens, over {limit} ({self._reason})"
        return f"{sample.where}: the prompt is too long: {excess}. Shorten it{advice}." if length > limit else None


def _video_bound(family: Family, frames: Frames) -> int:
    def tokens(picture: Picture) -> int:
        if isinstance(family, SharedFamily):
            return len(family.picture_ids(picture))
        return family.image_token_count(picture.size)

    parts = family.video_parts(frames)
    return sum(tokens(p) + TOKENS_AROUND_IMAGE if isinstance(p, Picture) else len(p["text"]) for p in parts)
