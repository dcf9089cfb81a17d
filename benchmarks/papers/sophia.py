"""The model lists a picture's colours, and a program stands in for the reasoner: it counts them, but may slip.

The control keeps right answers from any description. This tests the filter, not a real reasoner.
"""

import json
import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest import mock

from _scenes import CAPTION, captioner
from _trial import HELD_OUT, Figures, Trial, figures, imitating, records

import mmrl
from mmrl.evaluation import filtering
from mmrl.scoring.text import reasoning_text
from mmrl.tasks._scenes import COLOURS

SLIPS, TEMPERATURE = 0.1, 1.5
PICTURES, SAMPLES = 150, 8


def sound_reasoning(completions: list, colours: list[str], **_: object) -> list[float]:
    said = (reasoning_text(own[0]["content"]).split() for own in completions)
    return [float(own == true.split()) for own, true in zip(said, colours, strict=True)]


@contextmanager
def reasoner(seed: int) -> Iterator[str]:
    rng = random.Random(seed)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"][-1]
            named = [word for word in json.dumps(asked).replace("\\n", " ").split() if word in COLOURS]
            count = len(named) + rng.choice((-1, 1)) * (rng.random() < SLIPS)
            reply = f"<think>{' '.join(named)}</think><answer>{count}</answer>"
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"message": {"content": reply}}]}).encode())

        def log_message(self, *_: object) -> None:
            pass

    class Server(HTTPServer):
        request_queue_size = 256

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1"
        server.shutdown()


def counting(trial: Trial, count: int, use: str) -> str:
    path = trial.data(CAPTION, count, use)
    asked = [
        {"question": "How many?", "answer": len(r["answer"].split()), "colours": r["answer"]} for r in records(path)
    ]
    return trial.rewritten(path, "counts", [row | own for row, own in zip(records(path), asked, strict=True)])


def compare(trial: Trial) -> Figures:
    start, found = captioner(trial), {}
    source, held_out = counting(trial, PICTURES, "train"), counting(trial, HELD_OUT, "eval")
    for name, support in (("filtered by description", filtering.LEAST_SUPPORT), ("any right answer", 0)):
        if not (kept := trial.folder / f"kept-{support}.jsonl").exists():
            with reasoner(trial.seed) as url, mock.patch.object(filtering, "LEAST_SUPPORT", support):
                asking = {"samples": SAMPLES, "temperature": TEMPERATURE, "reasoner": "program", "reasoner_url": url}
                mmrl.sample(start, source, kept, task="counting", **asking)
        data = {"task": "counting", "style": "think", "train": str(kept), "eval": held_out}
        data["rewards"] = {f"{__file__}:sound_reasoning": 0.01}
        result = trial.train(name, start, data, imitating(100, 5e-4, schedule="linear"), rollout={"max_new_tokens": 40})
        found[name] = figures(result.after, "accuracy", "sound_reasoning")
    return found
