"""From samples to prompts, and the check that they fit."""

from collections.abc import Sequence

from mmrl.datasets.sample import Sample
from mmrl.errors import raise_problems
from mmrl.models.chat import conversation
from mmrl.models.family import Family
from mmrl.models.prompt import Prompt
from mmrl.scoring.rubric import Rubric

TOKENS_AROUND_IMAGE = 16  # more than any template adds to a placeholder


def build_prompt(family: Family, rubric: Rubric, sample: Sample) -> Prompt:
    text = rubric.prompt(sample, family.view(sample.size))
    return family.prompt(conversation(rubric.settings.system, text, len(sample.images)), sample.images)


def reference_ids(family: Family, rubric: Rubric, sample: Sample) -> list[int]:
    return family.chat.reply_ids(rubric.reference(sample, family.view(sample.size)), family.dialect.tokens)


def check_prompt_lengths(
    family: Family, rubric: Rubric, samples: Sequence[Sample], max_new_tokens: int, max_prompt_tokens: int | None = None
) -> None:
    """Report every prompt that is too long once its images are expanded. None is ever cut."""
    room = family.context_length - max_new_tokens
    limit, reason = room, f"the model's context of {family.context_length} less {max_new_tokens} new tokens"
    if max_prompt_tokens and max_prompt_tokens < room:
        limit, reason = max_prompt_tokens, "rollout.max_prompt_tokens"
    system, problems = rubric.settings.system, []
    template_tokens = len(family.chat.prompt_ids(conversation(system, "?", 0)))
    for sample in samples:
        text = rubric.prompt(sample, family.view(sample.size))
        expansion = sum(family.image_token_count(image.size) - 1 for image in sample.images if image.size)
        # A token is at least one byte, so most prompts pass without being tokenised.
        if template_tokens + len(text.encode()) + TOKENS_AROUND_IMAGE * len(sample.images) + expansion <= limit:
            continue
        if len(text) > 100 * max(limit, 1):
            problems.append(
                f"{sample.where}: the prompt has {len(text)} characters, too long for {limit} tokens ({reason})"
            )
        elif (
            length := len(family.chat.prompt_ids(conversation(system, text, len(sample.images)))) + expansion
        ) > limit:
            advice = "Shorten it or lower media.max_pixels" if expansion else "Shorten it"
            problems.append(
                f"{sample.where}: the prompt is too long: {length} tokens, over {limit} ({reason}). {advice}."
            )
    raise_problems(problems)
