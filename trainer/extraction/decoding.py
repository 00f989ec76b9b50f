"""Reads a clip's pictures and sound from a file in one pass, without holding its frames."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from flocktune.trainer.corpora.clip import Fault, FaultError, check_file
from flocktune.trainer.extraction.processing import SAMPLE_RATE

Picture = NDArray[np.uint8]  # [height, width, RGB]

_MAX_PIXELS = 8192 * 4320
_LEAD_IN = 0.5  # seconds decoded before the clip's start, since audio codecs need the preceding frames
_LENGTH_IS_A_GUESS = ("mp3", "aac")


class Track(ABC):
    """Takes the frames of one stream. A fault in it leaves the file's other tracks as they are."""

    kind: str

    def __init__(self, max_seconds: float) -> None:
        self.max_seconds = max_seconds
        self.fault: Fault | None = None
        self.done = False
        self.stream: Any = None  # set before the first frame

    @abstractmethod
    def take(self, frame: Any, time: float, length: float) -> None:
        """`time` counts from the clip's start, and may be negative; the clip ends at `length`."""

    def fail(self, fault: Fault) -> None:
        self.fault, self.done = self.fault or fault, True

    def check_length(self, seconds: float) -> None:
        if seconds > self.max_seconds:
            advice = "give it a start and an end, or raise max_seconds"
            self.fail(Fault("too long", f"{seconds:.1f} s, and the most is {self.max_seconds:g}; {advice}"))


class PictureTrack(Track):
    """Resamples to `fps` by taking the nearest frame. A slower video's frames are not repeated."""

    kind = "video"

    def __init__(self, max_seconds: float, fps: float, half: str | None, receive: Callable[[Picture], None]) -> None:
        super().__init__(max_seconds)
        self._fps, self._half, self._receive = fps, half, receive
        self._tick = 0
        self._time_before: float | None = None
        self._converter = av.video.reformatter.VideoReformatter()

    def take(self, frame: Any, time: float, length: float) -> None:
        reach = time + (0 if self._time_before is None else time - self._time_before) / 2
        self._time_before = time
        due = self._tick / self._fps
        if max(time, due + 1e-6) >= length or reach < due - 1e-6:
            return
        self._tick = math.floor(reach * self._fps + 1e-4) + 1
        # The pixels' shape is that of the stored picture, so they are made square before it is turned.
        aspect = self.stream.sample_aspect_ratio or 1
        width, height = round(frame.width * max(aspect, 1)), round(frame.height / min(aspect, 1))
        if width * height > _MAX_PIXELS:
            raise FaultError("picture too large", f"{width}x{height}, and the most is 8K")
        picture = self._converter.reformat(frame, width, height, "rgb24").to_ndarray()
        picture = np.rot90(picture, round(frame.rotation / 90))
        middle = picture.shape[1] // 2
        self._receive({None: picture, "left": picture[:, :middle], "right": picture[:, middle:]}[self._half])


class SoundTrack(Track):
    kind = "audio"

    def __init__(self, max_seconds: float) -> None:
        super().__init__(max_seconds)
        self._resampler = av.AudioResampler("flt", "mono", SAMPLE_RATE)
        self._chunks: list[NDArray[np.float32]] = []
        self._first_time: float | None = None
        self._length = math.inf

    def take(self, frame: Any, time: float, length: float) -> None:
        if time < -_LEAD_IN - frame.samples / frame.sample_rate:
            return
        if self._first_time is None:
            self._first_time, self._length = time, length
        self._resample(frame)

    def _resample(self, frame: Any) -> None:
        self._chunks += [part.to_ndarray()[0] for part in self._resampler.resample(frame)]

    def wave(self) -> NDArray[np.float32]:
        """Mono, at SAMPLE_RATE. Call it once."""
        if self._first_time is None:
            return np.empty(0, np.float32)
        self._resample(None)
        first = max(0, round(-self._first_time * SAMPLE_RATE))
        last = None if math.isinf(self._length) else max(0, round((self._length - self._first_time) * SAMPLE_RATE))
        return np.concatenate([np.empty(0, np.float32), *self._chunks])[first:last]


def decode(path: Path, start: float, end: float | None, tracks: list[Track]) -> None:
    """Feeds the tracks from `start` to `end` of the file. Whatever is wrong with it becomes their `fault`."""
    try:
        check_file(path)
        with av.open(str(path.absolute())) as container:
            _feed(container, start, end, tracks)
        return
    except FaultError as error:
        fault = error.fault
    except av.FFmpegError as error:
        fault = Fault("corrupt", str(error.strerror), cacheable=not isinstance(error, OSError | MemoryError))
    for track in tracks:
        track.fail(fault)


def _feed(container: Any, start: float, end: float | None, tracks: list[Track]) -> None:
    origin = (container.start_time or 0) / av.time_base
    duration = container.duration / av.time_base if container.duration else None
    if container.format.name in _LENGTH_IS_A_GUESS:
        duration = None
    stated_length = (end or duration or start) - start
    for track in tracks:
        track.check_length(stated_length)
    readers = _choose_streams(container, tracks)
    if not readers:
        return
    if start >= 2 * _LEAD_IN:  # FLV fails on a seek to before its first key frame, which comes a little after 0
        container.seek(round((origin + start - _LEAD_IN) * av.time_base))

    length = math.inf if end is None else end - start
    reached = 0.0
    # Every stream is read, if not decoded, since any of them may be the one that gives the file its duration.
    for packet in container.demux():
        if (stamp := packet.pts if packet.pts is not None else packet.dts) is not None and packet.time_base:
            reached = max(reached, float((stamp + (packet.duration or 0)) * packet.time_base) - origin - start)
        if waiting := [track for track in readers.get(packet.stream.index, []) if not track.done]:
            _decode_packet(packet, waiting, origin + start, length)
        if all(track.done for track in tracks):
            return
    if stated_length - reached > max(0.5, stated_length / 4):
        for track in tracks:
            if not track.done:
                track.fail(Fault("cut short", f"the file has {reached:.1f} s of the clip's {stated_length:.1f}"))


def _choose_streams(container: Any, tracks: list[Track]) -> dict[int, list[Track]]:
    readers: dict[int, list[Track]] = {}
    for track in tracks:
        stream = container.streams.best(track.kind)
        if stream is None or stream.codec_context is None:
            track.fail(Fault(f"no {track.kind} track"))
        elif not track.done:
            track.stream = stream
            stream.codec_context.thread_count = 1  # each worker has its share of the cores
            readers.setdefault(stream.index, []).append(track)
    return readers


def _decode_packet(packet: Any, tracks: list[Track], zero: float, length: float) -> None:
    try:
        for frame in packet.decode():
            if frame.time is None:
                raise FaultError("no timestamps", "put the stream in a container such as .mp4")
            for track in tracks:
                if not track.done:
                    track.take(frame, frame.time - zero, length)
                    track.done = frame.time - zero >= length
                    track.check_length(min(frame.time - zero, length))  # the header may have had no duration
        return
    except FaultError as error:
        fault = error.fault
    except av.FFmpegError as error:
        fault = Fault("corrupt", str(error.strerror))
    for track in tracks:
        track.fail(fault)
