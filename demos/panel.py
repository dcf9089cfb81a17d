"""A part of the page that is drawn anew from its form whenever that changes, or what it shows does."""

import traceback
from collections.abc import Callable, Iterable
from functools import wraps
from importlib import resources
from typing import Any

import gradio as gr
from markupsafe import Markup

from mmrl.errors import UserError
from mmrl.report.page import element

from .form import Form, Sent

View = Callable[[Form], Iterable[str]]
Reply = dict[str, Any]
TEMPLATE = '<form class="mmrl" novalidate><div class="trouble" role="alert">${trouble}</div>${drawn}${answers}</form>'


def asset(name: str) -> str:
    return resources.files("mmrl.demos").joinpath(name).read_text(encoding="utf-8")


def empty(text: str) -> Markup:
    return element("div", "empty", text)


def panel(name: str, view: View, stamp: Callable[[], str], script: str = "", *calls: Callable[[Any], Reply]) -> None:
    """`stamp` changes with whatever the view reads from disk. A further `script` can use the `calls`."""

    def show(data: Any) -> Reply:
        sent = Sent.model_validate(data)
        return {} if (now := stamp()) == sent.stamp else {"html": Markup().join(view(Form(sent))), "stamp": now}

    gr.HTML(
        "",
        elem_id=name,
        html_template=TEMPLATE,
        js_on_load=asset("panel.js") + script,
        server_functions=list(map(_telling_errors, (show, *calls))),
        apply_default_css=False,
        drawn="",  # not its value, which Gradio resets just after a tab first opens
        trouble="",
        answers="",
    )


def _telling_errors(call: Callable[[Any], Reply]) -> Callable[[Any], Reply]:
    @wraps(call)
    def told(data: Any) -> Reply:
        try:
            return call(data)
        except (UserError, OSError) as error:  # as when a resumed run deletes a file; the page asks again
            return {"error": str(error)}
        except Exception as error:  # else the page would say that the demo is not running
            traceback.print_exc()
            return {"error": f"{type(error).__name__}: {error}"}

    return told
