"""The `tokens` command."""

from pathlib import Path

import tellwhy as tw
from tellwhy.cli.flags import (
    Overwrite,
)
from tellwhy.cli.printing import show
from tellwhy.cli.serving_flags import ServingFlags


def tokens(
    run: Path,
    texts: list[str],
    /,
    *,
    generate: int | None = None,
    strength: float = 0.0,
    layer: int | None = None,
    out: Path | None = None,
    overwrite: Overwrite = False,
    serving: ServingFlags = None,
) -> None:
    """Colour each token of a text by a probe's score, from orange for false to blue for true.

    Args:
        run: A run directory of probe.
        texts: One or more texts.
        generate: Let the model write this many more tokens, and score them too. By default none,
            or up to 20 for an encoder-decoder, whose probe reads only what it writes.
        strength: Steer what it writes, by this rise in the probe's own logit.
        layer: For a probe fitted on arrays of one layer: its index in hidden_states. Such a probe
            also needs --model.
        out: A run directory to write, with a report.
    """
    scores = tw.tokens(
        run,
        texts,
        generate=generate,
        strength=strength,
        layer=layer,
        out=out,
        serving=serving,
        overwrite=overwrite,
    )
    assert isinstance(scores, list)
    show(*scores, *([f"Report: {out / 'report.html'}"] if out else []))
