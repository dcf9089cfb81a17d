"""Serving the page: to this machine alone unless there is a password, within limits, and without any file."""

import ipaddress
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import gradio as gr
from starlette.datastructures import URL
from starlette.middleware import Middleware
from starlette.responses import PlainTextResponse

from mmrl.errors import UserError
from mmrl.evaluation.overrides import Overrides
from mmrl.media.frame_cache import frames_kept_in
from mmrl.report.page import STYLE

from .answerer import Answerer
from .app import build_page
from .inputs import MAX_UPLOAD_MB, UPLOADS
from .panel import asset
from .shelf import Shelf
from .try_tab import TryTab

DEFAULT_MODEL = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
USER, PASSWORD_VARIABLE = "mmrl", "MMRL_DEMO_PASSWORD"
UNUSED: dict[str, Any] = dict.fromkeys(
    ("inline", "run_history", "enable_monitoring", "mcp_server", "ssr_mode", "pwa"), False
)
# Pictures are part of the page, so Gradio's routes for files and for fetching addresses have no use.
CLOSED_ROUTES = re.compile(r"/gradio_api/(file|proxy|deep_link|process_recording)")


@contextmanager
def serving(
    sources: Sequence[str], host: str, port: int | None, share: bool, own_tasks: Sequence[str], overrides: Overrides
) -> Iterator[str]:
    """Serve the demo, and yield its address."""
    password = os.environ.get(PASSWORD_VARIABLE)
    if not password and (share or not _is_loopback(host)):
        exposure = "--share" if share else f"--host {host}"
        raise UserError(f"{exposure} lets others in, so it needs a password. Set it in {PASSWORD_VARIABLE}.")
    shelf = Shelf(sources or [DEFAULT_MODEL], own_tasks, overrides)
    with ExitStack() as held:
        scratch = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="mmrl-demo-"))).resolve()
        held.enter_context(frames_kept_in(scratch))
        # Gradio's own folder is shared by all users of the machine, and only this variable moves it.
        held.enter_context(mock.patch.dict(os.environ, GRADIO_TEMP_DIR=str(scratch / UPLOADS)))
        answerer = Answerer(overrides, scratch / "views")
        held.callback(answerer.close)
        page = build_page(shelf, TryTab(shelf, answerer, scratch))
        held.callback(page.close, verbose=False)
        try:
            _, local, shared = page.launch(
                server_name=f"[{host}]" if ":" in host else host,
                server_port=port,
                share=share,
                auth=(USER, password) if password else None,
                auth_message=f"The user name is {USER}.",
                max_file_size=MAX_UPLOAD_MB * 2**20,
                app_kwargs={"middleware": [Middleware(_Gate, any_host=bool(password))]},
                theme=gr.themes.Base(primary_hue="indigo", neutral_hue="zinc", font=["system-ui", "sans-serif"]),
                css=STYLE + asset("style.css"),
                footer_links=[],
                prevent_thread_lock=True,
                quiet=True,
                **UNUSED,
            )
        except OSError:
            raise UserError(f"cannot listen on {host}, port {port or 7860}. Choose another with --port.") from None
        yield shared or local


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class _Gate:
    """Middleware that closes the file routes and, without a password, checks the Host header against DNS rebinding."""

    def __init__(self, app: Any, any_host: bool) -> None:
        self._app = app
        self._any_host = any_host

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        answer = self._app
        if scope["type"] == "http" and not (self._any_host or _is_loopback(URL(scope=scope).hostname or "")):
            answer = PlainTextResponse(f"Under another name than localhost, the demo needs {PASSWORD_VARIABLE}.", 403)
        elif scope["type"] == "http" and CLOSED_ROUTES.search(scope["path"]):
            answer = PlainTextResponse("The demo serves no files.", 403)
        await answer(scope, receive, send)
