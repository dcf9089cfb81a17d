"""Reading video files and folders of frames. This can hang or crash, so it runs in `video_worker` alone."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import av
from PIL import Image

from mmrl.media.geometry import Size
from mmrl.media.images import MAX_IMAGE_PIXELS, find_images, image_size, load_image
from mmrl.media.video import TOLERANCE, on_screen

TimedFrames = Iterator[tuple[float, Image.Image]]
# FFmpeg's other formats include playlists, which would open further files and addresses.
FORMATS = "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,gif,ivf,h264,hevc"
DIGEST_BLOCKS, DIGEST_BLOCK_BYTES = 64, 65536
SHORTFALL_SECONDS = 0.25  # by which a whole file may end before its header says


def probe_file(path: str, heartbeat: Callable[[], None]) -> tuple[Size, float, str]:
    """Upright size, duration and digest. Only a file without a stated duration is read through."""
    with _Reader(path) as reader:
        first = next(reader.frames(), None)
        if first is None:
            raise ValueError("it has no frames")
        width, height = round(first.width * (reader.stream.sample_aspect_ratio or 1)), first.height
        stream, container = reader.stream, reader.container
        own = float(stream.duration * stream.time_base) if stream.duration else None
        overall = container.duration / av.time_base if container.duration else None
    stated = own or overall
    ends = (_ends(path, stated, heartbeat) if stated else None) or _ends(path, 0, heartbeat)
    if ends is None:
        raise ValueError("it has no frames with timestamps")
    video_end, any_end, last_length = ends
    reached = video_end if own else any_end  # the sound may run on after the last frame
    if stated and reached < stated - max(SHORTFALL_SECONDS, 2 * last_length):
        raise ValueError(f"it is truncated: it ends at {reached:.2f} of {stated:.2f} seconds")
    size = Size(height, width) if first.rotation % 180 else Size(width, height)
    return size, video_end, _sampled_digest(path)


def pyav_frames(path: str, moments: Sequence[float]) -> TimedFrames:
    """Decodes from the keyframe before each moment, so the cost does not grow with the file."""
    with _Reader(path) as reader, _Reader(path) as scout:
        shown: Any = None
        upcoming: Any = None
        for moment in moments:
            limit = moment + TOLERANCE
            if shown is None or scout.keyframe_before(limit) > reader.time(upcoming or shown):
                shown, frames = reader.frames_from(limit)
                upcoming = next(frames, None)
            while upcoming is not None and reader.time(upcoming) <= limit:
                shown, upcoming = upcoming, next(frames, None)
            if shown.is_corrupt:
                raise ValueError(f"the frame at {reader.time(shown):.2f} seconds is damaged")
            upright = Image.fromarray(shown.to_ndarray(format="rgb24")).rotate(shown.rotation, expand=True)
            yield reader.time(shown), upright


def decord_frames(path: str, moments: Sequence[float]) -> TimedFrames:
    import decord

    reader = decord.VideoReader(path, num_threads=1)
    times = reader.get_frame_timestamp(range(len(reader)))[:, 0].astype(float)
    times = (times - times[0]).tolist()
    for index in on_screen(times, moments):
        yield times[index], Image.fromarray(reader.get_batch([index]).asnumpy()[0])


def probe_folder(path: str, fps: float, heartbeat: Callable[[], None]) -> tuple[Size, float, str]:
    files, digest = _frame_files(path), hashlib.sha256()
    if not files:
        raise ValueError("the folder holds no images")
    for file in files:
        digest.update(hashlib.sha256(file.read_bytes()).digest())
        heartbeat()
    return image_size(files[0]), len(files) / fps, digest.hexdigest()[:24]


def folder_frames(path: str, fps: float, moments: Sequence[float]) -> TimedFrames:
    files = _frame_files(path)
    for index in on_screen([index / fps for index in range(len(files))], moments):
        yield index / fps, load_image(files[index])


class _Reader:
    """A file's video stream, with its times counted from the first frame."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._open()

    def __enter__(self) -> "_Reader":
        return self

    def __exit__(self, *_: object) -> None:
        self.container.close()

    def time(self, item: Any) -> float:
        """Of a frame or a packet. AVI stores only the time of decoding."""
        stamp = item.dts if item.pts is None or self.container.format.name == "avi" else item.pts
        if stamp is None:
            raise ValueError("it has no timestamps. Put the stream in a container, such as MP4")
        return float(stamp * item.time_base) - self._origin

    def frames(self) -> Iterator[Any]:
        if self.container.format.name != "avi":
            yield from self.container.decode(self.stream)
            return
        # Frames come out in the order they are shown, one for each tick from the keyframe on.
        ticks: list[int] = []
        for packet in self.container.demux(self.stream):
            ticks += [] if packet.dts is None else [packet.dts]
            for frame in packet.decode():
                frame.dts = ticks.pop(0)
                yield frame

    def frames_from(self, seconds: float) -> tuple[Any, Iterator[Any]]:
        """A frame at or before this time, and those after it."""
        earlier = 0.0
        while seconds > earlier and self.seek(seconds - earlier):
            frames = self.frames()
            if (first := next(frames, None)) is not None and self.time(first) <= seconds:
                return first, frames
            earlier = max(2 * earlier, 1)  # without an index, a seek can land past its aim
        self.container.close()
        self._open()
        frames = self.frames()
        return next(frames), frames

    def keyframe_before(self, seconds: float) -> float:
        packet = next(self.container.demux(self.stream)) if self.seek(seconds) else None
        return self.time(packet) if packet is not None and packet.size else 0.0

    def seek(self, seconds: float) -> bool:
        try:
            self.container.seek(int((seconds + self._origin) / self.stream.time_base), stream=self.stream)
        except av.error.PermissionError:  # FFmpeg's word for a format that cannot seek there
            return False
        return True

    def _open(self) -> None:
        options = {"format_whitelist": FORMATS, "protocol_whitelist": "file", "max_pixels": str(MAX_IMAGE_PIXELS)}
        self.container: Any = av.open(self._path, options=options, metadata_errors="ignore")
        self.stream: Any = self.container.streams.best("video")
        if self.stream is None or self.stream.codec_context is None:
            raise ValueError("it has no video stream that FFmpeg can decode")
        self.stream.thread_count = 1  # files are decoded side by side
        self._origin = float((self.stream.start_time or 0) * self.stream.time_base)


def _ends(path: str, seek_to: float, heartbeat: Callable[[], None]) -> tuple[float, float, float] | None:
    """When the video ends, when any stream does, and the last frame's length. None if no frame is found."""
    with _Reader(path) as reader:
        if seek_to and not reader.seek(seek_to):
            return None
        times: list[float] = []  # of the last two frames
        length = any_end = 0.0
        for packet in reader.container.demux():
            heartbeat()
            if not packet.size or packet.is_discard or (packet.pts is None and packet.dts is None):
                continue
            time, own_length = reader.time(packet), float((packet.duration or 0) * packet.time_base)
            any_end = max(any_end, time + own_length)
            if packet.stream.index == reader.stream.index:
                if packet.is_corrupt:
                    raise ValueError(f"it is truncated or damaged at {time:.2f} seconds")
                length = own_length if not times or time > times[-1] else length
                times = sorted([*times, time])[-2:]
    if not times:
        return None
    length = length or times[-1] - times[0] or 0.04
    return times[-1] + length, max(any_end, times[-1] + length), length


def _sampled_digest(path: str) -> str:
    """Of the whole of a small file, and of blocks spread over a large one."""
    size = Path(path).stat().st_size
    digest = hashlib.sha256(str(size).encode())
    with Path(path).open("rb") as file:
        for block in range(DIGEST_BLOCKS):
            file.seek(size * block // DIGEST_BLOCKS, os.SEEK_SET)
            digest.update(file.read(min(DIGEST_BLOCK_BYTES, size // DIGEST_BLOCKS + 1)))
    return digest.hexdigest()[:24]


def _frame_files(folder: str) -> list[Path]:
    """By the numbers in their names, so that 10.jpg follows 9.jpg."""

    def natural(file: Path) -> list[str | int]:
        return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", file.name))]

    return sorted((file for file in find_images(Path(folder)) if file.parent == Path(folder)), key=natural)
