"""A part of the page that is drawn anew from its form whenever that changes, or what it shows does."""

from collections.abc import Callable, Iterable
from functools import partial, update_wrapper
from importlib import resources
from typing import Any

import gradio as gr
from markupsafe import Markup

from mmrl.errors import UserError
from mmrl.report.page import element

from .form import Form, Sent

View = Callable[[Form], Iterable[str]]
Reply = dict[str, Any]
TEMPLATE = '<form class="mmrl" novalidate><div class="trouble" role="alert">${trouble}</div>${value}${answers}</form>'


def asset(name: str) -> str:
    return resources.files("mmrl.demos").joinpath(name).read_text(encoding="utf-8")


def empty(text: str) -> Markup:
    return element("div", "empty", text)


def panel(name: str, view: View, stamp: Callable[[], str], script: str = "", *calls: Callable[[Any], Reply]) -> None:
    """`stamp` changes with whatever the view reads from disk. A further `script` can use the `calls`."""

    def show(data: Any) -> Reply:
        sent = Sent.model_validate(data)
        try:
            if (now := stamp()) == sent.stamp:
                return {}
            return {"html": Markup().join(view(Form(sent))), "stamp": now}
        except (UserError, OSError) as error:  # as when a resumed run deletes a file; the page asks again
            return {"error": str(error)}

    gr.HTML(
        "",
        elem_id=name,
        html_template=TEMPLATE,
        js_on_load=asset("panel.js") + script,
        server_functions=[
            show,
            *(update_wrapper(partial(call), call) for call in calls),
        ],  # Gradio cannot mark a method
        apply_default_css=False,
        trouble="",
        answers="",
    )
