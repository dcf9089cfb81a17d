"""The page, with its three tabs."""

from functools import partial

import gradio as gr

from mmrl.report.page import element

from .evaluation_tab import evaluation
from .panel import asset, panel
from .runs_tab import overview, rollouts, scores
from .shelf import Shelf
from .try_tab import TryTab

UPLOAD_SECONDS = 3600


def build_page(shelf: Shelf, trying: TryTab) -> gr.Blocks:
    page = gr.Blocks(title="mmrl", analytics_enabled=False, delete_cache=(UPLOAD_SECONDS, UPLOAD_SECONDS))
    title = element("div", "mmrl", element("h1", "", "mmrl"), element("span", "quiet", "See what the model learned"))
    with page:
        gr.HTML(str(title), elem_id="title", apply_default_css=False, js_on_load=None)
        with gr.Tabs(selected="try" if shelf.models() else "runs"):
            with gr.Tab("Try", id="try"):
                panel("try", trying.view, shelf.models_stamp, asset("try.js"), trying.ask, trying.follow, trying.stop)
            with gr.Tab("Runs", id="runs"):
                panel("scores", partial(scores, shelf), shelf.runs_stamp)
                panel("curves", partial(overview, shelf), shelf.runs_stamp)
                panel("rollouts", partial(rollouts, shelf), shelf.runs_stamp)
            with gr.Tab("Evaluation"):
                panel("changes", partial(evaluation, shelf), shelf.runs_stamp)
    return page
