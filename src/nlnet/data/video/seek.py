"""Decode wanted frames from the nearest keyframe, checking the result against the index."""

from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterator, Sequence
from heapq import heappop, heappush
from itertools import chain, count, islice

import av

from nlnet.data.video.index import MAX_REORDER, Index
from nlnet.data.video.stream import Stream


class UnsafeSeek(Exception):
    """The file did not behave as its index says. Only a straight decode can be trusted."""


def decode_by_seeking(
    stream: Stream, index: Index, wanted: Sequence[int]
) -> Iterator[tuple[int, av.VideoFrame]]:
    """Yield (number, frame) in order, for each wanted frame and those decoded on the way to it."""
    reorder = MAX_REORDER if stream.decoder.has_b_frames else 0
    frames: Iterator[tuple[int, av.VideoFrame]] = iter(())
    position = -1
    for target in wanted:
        # The decoder is already up to `reorder` packets ahead, so a shorter jump gains nothing.
        entry, _, _ = _keyframe_before(index, target)
        if position < 0 or index.frames_before(entry) >= position + reorder + 2:
            frames = _start_before(stream, index, target, reorder, wanted)
        while position < target:
            decoded = next(frames, None)
            if decoded is None or decoded[0] > target:
                raise UnsafeSeek
            position = decoded[0]
            yield decoded


def _keyframe_before(index: Index, frames: int) -> tuple[int, int, int]:
    """The last entry to start from with at most so many frames before it: number, time, pos."""
    later = bisect_right(index.starts["number"], frames, key=index.frames_before)
    return index.starts[later - 1].item()[:3]


def _start_before(
    stream: Stream, index: Index, target: int, reorder: int, wanted: Sequence[int]
) -> Iterator[tuple[int, av.VideoFrame]]:
    """Start decoding at the last keyframe that is shown no later than frame `target`."""
    latest = target
    while latest >= 0:
        entry, time, pos = _keyframe_before(index, latest)
        try:
            packets = _number(_packets_from(stream, time, pos), index, entry, reorder)
            key_number, key_packet = next(packets)
            first = key_number if entry and key_number else 0
            if first > target:  # An open GOP: the target also needs the group before.
                latest = index.frames_before(entry) - 1
                continue
            frames = _decode(stream, chain([(key_number, key_packet)], packets), first, wanted)
            # Wrong timestamps can misplace the keyframe itself; the frame after it shows that.
            start = list(islice(frames, 2 if reorder else 1))
        except (av.FFmpegError, StopIteration) as error:
            raise UnsafeSeek from error
        if entry == 0 or (start and start[0][0] == first and _stands_alone(start[0][1])):
            return chain(start, frames)
        break
    raise UnsafeSeek


def _stands_alone(frame: av.VideoFrame) -> bool:
    """Containers also flag frames that only begin a gradual refresh, or simply all frames."""
    is_intra = frame.pict_type == av.video.frame.PictureType.I
    return frame.key_frame and is_intra and not frame.is_corrupt


def _packets_from(stream: Stream, time: int, pos: int) -> Iterator[av.Packet]:
    """A seek may land early or late, so find the packet by its place in the file."""
    stream.container.seek(time, stream=stream.video)
    packets = stream.packets()
    for packet in packets:
        if packet.pos == pos:
            return chain([packet], packets)
        if packet.pos is None or packet.pos > pos:
            break
    raise UnsafeSeek


def _number(
    packets: Iterator[av.Packet], index: Index, first_entry: int, reorder: int
) -> Iterator[tuple[int | None, av.Packet]]:
    """Yield (frame number, packet) in decoding order. A hidden packet's number is None.

    Numbers follow presentation time, which a heap of `reorder` packets is enough to sort.
    """
    next_number = count(index.frames_before(first_entry))
    unsorted: list[tuple[int, int]] = []
    waiting: deque[tuple[int, av.Packet]] = deque()
    numbers: dict[int, int | None] = {}
    times: deque[int | None] = deque(maxlen=4 * MAX_REORDER)
    for entry, packet in enumerate(packets, first_entry):
        waiting.append((entry, packet))
        if not index.is_shown(entry):
            numbers[entry] = None
        elif packet.is_discard or (reorder and packet.pts in times):
            raise UnsafeSeek  # Times repeat where joined pieces overlap, and then give no order.
        else:
            times.append(packet.pts)
            heappush(unsorted, (packet.pts or 0, entry))
        if len(unsorted) > reorder:
            numbers[heappop(unsorted)[1]] = next(next_number)
        while waiting and waiting[0][0] in numbers:
            ready, ready_packet = waiting.popleft()
            yield numbers.pop(ready), ready_packet
    numbers.update((entry, next(next_number)) for _, entry in sorted(unsorted))
    yield from ((numbers[entry], packet) for entry, packet in waiting)


def _decode(
    stream: Stream,
    packets: Iterator[tuple[int | None, av.Packet]],
    first: int,
    wanted: Sequence[int],
) -> Iterator[tuple[int, av.VideoFrame]]:
    """Yield (number, frame) from frame `first` on, as long as the decoder agrees on the order."""
    expected, highest, may_skip = first, -1, False
    for number, packet in chain(packets, [(None, None)]):
        if packet is not None:
            packet.pts = number  # The decoder hands this on to the packet's frame.
        if number is not None:
            # Skipping relies on timestamps, so wait for proof that they record the reordering.
            # HEVC cannot skip: its "non-reference" frames may serve a higher temporal layer.
            may_skip = may_skip or (number < highest and stream.codec == "h264")
            highest = max(highest, number)
        skip = may_skip and (number is None or not _holds(wanted, number))
        stream.decoder.skip_frame = "NONREF" if skip else "DEFAULT"
        for frame in stream.decoder.decode(packet):
            if frame.pts is not None and frame.pts < first:
                continue  # Shown before the keyframe, and built on frames that we jumped over.
            if frame.pts is None or frame.pts < expected or (frame.pts > expected and not may_skip):
                raise UnsafeSeek
            expected = frame.pts + 1
            yield frame.pts, frame


def _holds(increasing: Sequence[int], number: int) -> bool:
    return bisect_left(increasing, number) < bisect_right(increasing, number)
