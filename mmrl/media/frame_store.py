"""Probing and decoding clips in worker processes, under a deadline, and once: the results stay in the cache."""

import hashlib
import json
import os
import queue
import subprocess
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from mmrl.console import progress_bar
from mmrl.errors import UserError, require_extra
from mmrl.files import cache_folder, write_cached
from mmrl.guarded import child_environment
from mmrl.media.geometry import Size
from mmrl.media.probe import ImageFile, file_stamp
from mmrl.media.video import DEFAULT_DEADLINE, Clip, Decoder, Frames

Result = TypeVar("Result")
MAX_WORKERS = 16
_scratch_folders: list[Path] = []


class FrameStore:
    """Raises UserError, naming the file, for a clip that is missing, damaged or stalls for `deadline` seconds."""

    def __init__(self, decoder: Decoder = "pyav", deadline: float = DEFAULT_DEADLINE) -> None:
        if decoder == "decord":
            require_extra("decord", "decord", "media.decoder: decord")
        self._decoder = decoder
        self._deadline = deadline
        self._idle: queue.SimpleQueue[subprocess.Popen[str]] = queue.SimpleQueue()
        weakref.finalize(self, _dismiss, self._idle)

    def probe(self, clip: Clip) -> Clip:
        path = Path(clip.path)
        if not (stamp := file_stamp(clip.path)):
            raise UserError(f"video {path} does not exist")
        if path.is_dir() and not clip.fps:
            raise UserError(f"video {path} is a folder of frames, so its record needs their rate in 'fps'")
        fps = clip.fps if path.is_dir() else None  # a file has times of its own
        stamps = [file_stamp(str(file)) for file in sorted(path.iterdir())] if fps else stamp
        size, duration, digest = self._remembered((clip.path, stamps, fps), job="probe", path=clip.path, fps=fps)
        if clip.start >= duration:
            raise UserError(f"video {path} ends at {duration:.2f} seconds, before 'video_start' ({clip.start:g})")
        return clip._replace(fps=fps, size=Size(*size), duration=duration, digest=digest)

    def frames(self, clip: Clip, count: int, size: Size) -> Frames:
        """Fewer than `count` where the clip has no more."""
        folder, key = _folder(), (clip.content, count, size, self._decoder)
        request = {"path": clip.path, "fps": clip.fps, "moments": clip.span.middles(count), "size": size}
        found = self._remembered(key, job="decode", decoder=self._decoder, folder=str(folder), **request)
        files = tuple(ImageFile(f"{folder}/{digest[:2]}/{digest}.png", size, digest) for _, digest in found)
        return Frames(files, tuple(time for time, _ in found), clip.span, count, clip.start)

    def _remembered(self, key: object, **request: Any) -> Any:
        name = hashlib.sha256(repr(key).encode(errors="surrogateescape")).hexdigest()[:32]
        note = _folder() / name[:2] / f"{name}.json"
        if not note.exists():
            write_cached(note, json.dumps(self._ask(request)).encode())
        return json.loads(note.read_bytes())

    def _ask(self, request: dict[str, Any]) -> Any:
        try:
            worker = self._idle.get_nowait()
        except queue.Empty:
            worker = subprocess.Popen(
                [sys.executable, "-P", "-m", "mmrl.media.video_worker", str(self._deadline)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
                env=child_environment(),
                start_new_session=True,  # Ctrl-C asks the run to finish its step, which may need a frame
            )
        assert worker.stdin is not None and worker.stdout is not None
        print(json.dumps(request), file=worker.stdin, flush=True)
        if not (line := worker.stdout.readline()):
            worker.communicate()
            stalled = f"gave no frame for {self._deadline:g} seconds (media.decode_seconds)"
            raise UserError(
                f"video {request['path']} " + (stalled if worker.returncode == 1 else "crashed its decoder")
            )
        self._idle.put(worker)
        if "error" in (reply := json.loads(line)):
            decoder = " by decord" if request.get("decoder") == "decord" else ""
            raise UserError(f"video {request['path']} cannot be read{decoder} ({reply['error']})")
        return reply["result"]


def for_each_clip(work: Callable[[Clip], Result], clips: Iterable[Clip], title: str) -> dict[Clip, Result | str]:
    """Side by side. For each clip, the result or else what is wrong with it."""

    def attempt(clip: Clip) -> Result | str:
        try:
            return work(clip)
        except UserError as error:
            return str(error)

    distinct, results = list(dict.fromkeys(clips)), {}
    with ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_WORKERS)) as pool, progress_bar(title, len(distinct)) as bar:
        for clip, result in zip(distinct, pool.map(attempt, distinct), strict=True):
            results[clip] = result
            bar.advance()
    return results


@contextmanager
def frames_kept_in(folder: Path) -> Iterator[None]:
    """In place of the cache, for clips that are to leave no trace."""
    _scratch_folders.append(folder)
    try:
        yield
    finally:
        _scratch_folders.remove(folder)


def _folder() -> Path:
    return _scratch_folders[-1] if _scratch_folders else cache_folder() / "frames"


def _dismiss(idle: "queue.SimpleQueue[subprocess.Popen[str]]") -> None:
    while not idle.empty():
        worker = idle.get()
        worker.kill()
        worker.communicate()
