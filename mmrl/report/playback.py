"""An episode as a film. It needs no script, so reports have it too."""

from collections.abc import Sequence

from markupsafe import Markup

SECONDS = 0.7  # for each still
STILL = Markup('<div class="still" style="--n: {}"><i tabindex="0" aria-label="Still {}"></i><div>{}</div></div>')
PLAYER = Markup(
    '<div class="player" style="--count: {}; --each: {}s; --timing: linear(0 0% {:.4%}, 1 0% 100%)">{}</div>'
)


def player(stills: Sequence[str]) -> Markup:
    """It plays in a loop. Pointing at its track, or tapping or tabbing there, holds one still."""
    parts = Markup().join(STILL.format(number, number + 1, own) for number, own in enumerate(stills))
    return PLAYER.format(len(stills), SECONDS, 1 / len(stills), parts)
