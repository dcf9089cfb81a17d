"""Episodes as token ids, which are appended to and never tokenised again."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from mmrl.config.engines import GPU_RESPONSES_AT_ONCE
from mmrl.models.family import Family
from mmrl.models.packing import pack
from mmrl.models.prompt import Media, Prompt
from mmrl.rollout.chat_loop import ChatLoop
from mmrl.rollout.sampler import Sampler, Session
from mmrl.rollout.windowed import session_for
from mmrl.scoring.transcript import Exchange
from mmrl.sequences.distribution import Sampling
from mmrl.sequences.episode import Episode, Group, Turn
from mmrl.sequences.window import in_view


@dataclass(frozen=True)
class TurnLoop(ChatLoop):
    viewer: Family

    @property
    def token_room(self) -> int:
        """The most tokens that may come before a turn of full length."""
        context = self.viewer.context_length
        return min(self.settings.max_episode_tokens or context, context) - self.settings.max_new_tokens

    def responses_at_once(self, sampler: Sampler) -> int:
        return self.settings.responses_at_once if sampler.on_cpu else self.settings.batch_size or GPU_RESPONSES_AT_ONCE

    def roll_out(self, sampler: Sampler, groups: Sequence[Group], sampling: Sampling) -> None:
        """Fill the groups' episodes, at most `batch_size` of them at once, but never splitting a group."""
        for run in pack((len(group.episodes) for group in groups), self.responses_at_once(sampler)):
            batch = [groups[index] for index in run]
            self.run(session_for(partial(sampler.start, sampling=sampling), batch), batch)

    def run(self, session: Session, groups: Sequence[Group]) -> None:
        prompts = {episode: group.prompt for group in groups for episode in group.episodes}
        self.play(_TokenDialogue(self, session, prompts), list(prompts))


@dataclass(frozen=True)
class _TokenDialogue:
    loop: TurnLoop
    session: Session
    prompts: dict[Episode, Prompt]

    def respond(self, episodes: Sequence[Episode]) -> list[Exchange]:
        self.session.sample_turn(episodes)
        return list(map(self._record_turn, episodes))

    def follow_up(self, episode: Episode, message: dict[str, Any], media: Sequence[Media], patch: str | None) -> bool:
        family, prompt = self.loop.viewer, self.prompts[episode]
        said = episode.turns[-1].ids if patch is None else reply_ids(family, patch, prompt.thinks)
        segment, stop = family.follow_up(message, media, prompt.thinks), family.chat.stop_before(message["role"])
        missing = [] if said[-1] == stop else [stop]  # truncated, or ended by another stop token
        follow_up = Turn(missing + segment.ids, segment.pictures, trained=False, inputs=segment.inputs)
        if not self._fits(*in_view(prompt, [*episode.turns[:-1], Turn(said), follow_up])):
            return False
        if patch is not None:
            episode.patch(said)
        episode.turns.append(follow_up)
        return True

    def _record_turn(self, episode: Episode) -> Exchange:
        turn, chat = episode.turns[-1], self.loop.viewer.chat.styled(self.prompts[episode].thinks)
        episode.model_turns.append(turn)
        episode.transcript.sampled_ids += turn.ids
        return Exchange(chat.decode(turn.ids), truncated=turn.truncated)

    def _fits(self, prompt: Prompt, turns: Sequence[Turn]) -> bool:
        """Whether a further turn of full length stays within the budgets."""
        tokens = len(prompt.ids) + sum(len(turn.ids) for turn in turns)
        images = sum(turn.image_count for turn in turns)
        return tokens <= self.loop.token_room and images <= (self.loop.settings.max_images or images)


def reply_ids(family: Family, text: str, thinks: bool) -> list[int]:
    """A turn of mmrl's own writing, as the model would write it."""
    return family.chat.styled(thinks).reply_ids(text, family.dialect.tokens)
