"""The commands for looking at what has been trained."""

import dataclasses
import signal
import threading
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import mmrl
from mmrl.cli import options as o
from mmrl.cli.printing import print_json, print_table
from mmrl.console import printable


def compare(
    runs: Annotated[list[Path], Argument(help="Runs' folders. The first one's group is the baseline.")],
    metric: Annotated[str | None, Option(help="A key of metrics.jsonl.", show_default="the held-out score")] = None,
    by: Annotated[list[str] | None, Option(metavar="KEY", help="Group by this setting alone.")] = None,
    out: Annotated[Path, Option(help="The page for the table and its plot.")] = Path("comparison.html"),
    as_json: o.AsJson = False,
) -> None:
    """Set runs against each other, with their seeds grouped."""
    comparison = mmrl.compare(*runs, metric=metric, by=by or (), out=out)
    if as_json:
        return print_json(dataclasses.asdict(comparison))
    print_table(comparison.table())
    print(printable("\n".join(["", *comparison.notes, f"The plot is in {out}."])))


def demo(
    sources: Annotated[
        list[str] | None, Argument(metavar="[RUN_OR_MODEL]...", help="Without any, a small model is shown.")
    ] = None,
    port: Annotated[int | None, Option(min=1, max=65535, show_default="the first free one from 7860")] = None,
    host: Annotated[str, Option(help="Any other needs a password in MMRL_DEMO_PASSWORD.")] = "127.0.0.1",
    share: Annotated[bool, Option("--share", help="Get a public link from Gradio. It needs a password.")] = False,
    tasks: Annotated[list[str] | None, Option("--task", help="A task of your own, as file.py:Class.")] = None,
    tools: o.Tools = None,
    max_new_tokens: o.MaxNewTokens = None,
    max_pixels: o.MaxPixels = None,
    device: o.Device = None,
    trust_remote_code: o.Trust = False,
) -> None:
    """Try models in a browser, and look at runs' curves, rollouts and evaluations."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that uploads are removed
    settings = {"tools": tools, "max_new_tokens": max_new_tokens, "max_pixels": max_pixels, "device": device}
    served = mmrl.demo(
        *sources or (),
        host=host,
        port=port,
        share=share,
        tasks=tasks or (),
        trust_remote_code=trust_remote_code,
        **settings,
    )
    with served as address, suppress(KeyboardInterrupt):
        print(f"The demo is at {address} (Ctrl-C stops it)", flush=True)
        threading.Event().wait()
