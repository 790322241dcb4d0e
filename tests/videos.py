"""Write videos whose frames show their own number, as a 4×4 grid of black and white bits."""

from fractions import Fraction

import av
import numpy as np

from nlnet.data.video.stream import ANY_METADATA

GRID = 4


def draw_number(number, height=48, width=64):
    """uint8 RGB [H, W, 3]. A moving texture gives the encoder something to predict."""
    rows, columns = np.mgrid[:height, :width]
    bit = rows * GRID // height * GRID + columns * GRID // width
    grey = 30 + 170 * (number >> bit & 1) + (rows + columns + number) % 24
    return np.repeat(grey[..., None], 3, axis=-1).astype(np.uint8)


def read_numbers(frames):
    """The number drawn in each of some [H, W, 3] frames, of any size."""
    numbers = []
    for frame in frames:
        height, width, _ = frame.shape
        centres = (np.arange(GRID) + 0.5) / GRID
        cells = np.asarray(frame)[(centres * height).astype(int)][:, (centres * width).astype(int)]
        bits = cells.mean(axis=-1).ravel() > 127
        numbers.append(sum(1 << place for place, bit in enumerate(bits) if bit))
    return numbers


def write_video(
    path,
    frames=60,
    *,
    codec="libx264",
    height=48,
    width=64,
    fps=30,
    first=0,
    times=None,
    options=None,
    container_options=None,
    pix_fmt="yuv420p",
    audio_first=False,
    configure=None,
):
    """Write frames numbered from `first`, with a keyframe every 12, and return the path.

    `times` are in units of 1/fps. `configure(container, stream)` runs before the first frame.
    """
    with av.open(f"file:{path}", "w", container_options=container_options or {}) as container:
        audio = container.add_stream("mp2", rate=32000, layout="mono") if audio_first else None
        options = dict(options or {})
        if codec == "libx264":  # whose AVX-512 code gives other pixels from one run to the next
            given = options.get("x264-params")
            options["x264-params"] = f"{given}:cpu-independent=1" if given else "cpu-independent=1"
        stream = container.add_stream(codec, rate=fps, options=options)
        encoder = stream.codec_context
        encoder.height, encoder.width, encoder.pix_fmt = height, width, pix_fmt
        encoder.gop_size, encoder.thread_count = 12, 1
        if configure:
            configure(container, stream)
        if audio:
            silence = np.zeros((1, 32000 * frames // fps), np.int16)
            sound = av.AudioFrame.from_ndarray(silence, layout="mono")
            sound.sample_rate, sound.pts = 32000, 0
            container.mux(audio.encode(sound) + audio.encode())
        for number, time in enumerate(times or range(frames), first):
            frame = av.VideoFrame.from_ndarray(draw_number(number, height, width), format="rgb24")
            frame.pts, frame.time_base = time, Fraction(1, fps)
            container.mux(stream.encode(frame.reformat(format=pix_fmt, threads=1)))
        container.mux(stream.encode())
    return path


def remux(source, path, edit=None, container_options=None):
    """Copy a video's packets, through `edit(packets) -> packets`, and return the new path."""
    with (
        av.open(str(source)) as old,
        av.open(str(path), "w", container_options=container_options or {}) as new,
    ):
        stream = new.add_stream_from_template(old.streams.video[0])
        packets = [packet for packet in old.demux(video=0) if packet.size]
        for packet in edit(packets) if edit else packets:
            packet.stream = stream
            new.mux(packet)
    return path


def with_data(packet, data):
    """A packet with the same timing and other bytes."""
    new = av.Packet(data)
    new.pts, new.dts, new.duration = packet.pts, packet.dts, packet.duration
    new.time_base, new.is_keyframe = packet.time_base, packet.is_keyframe
    return new


def decode_straight(path):
    """Every frame as stored, by PyAV alone: a list of uint8 RGB [H, W, 3]."""
    with av.open(str(path), **ANY_METADATA) as container:
        stream = container.streams.best("video")
        stream.codec_context.thread_count = 1
        return [frame.to_ndarray(format="rgb24", threads=1) for frame in container.decode(stream)]
