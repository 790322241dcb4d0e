"""The prepared copy of one video or frame folder: what the reader shows of it, but smaller."""

import math
import os
import shutil
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, cast

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter
from PIL import Image

from nlnet.data.video.file import VideoFile
from nlnet.data.video.folder import FrameFolder
from nlnet.data.video.hdr import HLG, PQ
from nlnet.data.video.picture import Display
from nlnet.data.video.stream import blame_file
from nlnet.errors import VideoError

# A clip costs the frames that others build on, from a keyframe to its end. Here keyframes are
# close, and nothing builds on a B-frame, so the reader skips those that it does not want.
X264 = {
    "preset": "veryfast",
    "tune": "fastdecode",
    # Without cpu-independent, the bytes depend on the processor, and with AVX-512 even on the run.
    "x264-params": "keyint=25:scenecut=0:bframes=7:b-adapt=0:b-pyramid=none:cpu-independent=1",
}
BITS_A_PIXEL, CRFS = (0.04, 0.4, 0.8), (26, 21, 20)
X264_THREADS = 4  # on any machine, since the bytes depend on it
IMAGE_QUALITY = 90
# By FFmpeg's number for a colour matrix. The reader takes an unnamed one for BT.601.
_MATRICES = {
    **dict.fromkeys([0, 2, 5, 6], Colorspace.ITU601),
    **{1: Colorspace.ITU709, 4: Colorspace.FCC, 7: Colorspace.SMPTE240M, 9: Colorspace["BT2020"]},
}


def smaller(height: int, width: int, size: int) -> tuple[int, int]:
    """With a short side of at most `size`. A scaled long side is even, as 4:2:0 colour needs."""
    short, long = sorted((height, width))
    if short > size:
        short, long = size, max(2 * round(long * size / short / 2), size)
    return (short, long) if height < width else (long, short)


def x264_options(video: VideoFile, size: int) -> dict[str, str]:
    """An original with few bits to a pixel gets a higher CRF, or its copy would be far larger."""
    pixels = video.frames * math.prod(smaller(video.height, video.width, size))
    bits = 8 * os.path.getsize(video.path) / pixels
    return X264 | {"crf": f"{np.interp(math.log(bits), np.log(BITS_A_PIXEL), CRFS):.0f}"}


def encode_video(source: str, target: Path, size: int) -> None:
    """Write H.264 in MP4, with the same frames at the same times."""
    with closing(VideoFile(source)) as video:
        tick, shown = _clock(video)
        # A packet is decoded a frame early, for the B-frames' sake, and no two at one tick.
        places = np.arange(video.frames)
        early = np.r_[shown[-2] - shown[-1], shown[:-2]] - places
        decoded = np.minimum.accumulate(early[::-1])[::-1] + places

        with suppress(av.ArgumentError), av.open(f"file:{target}", "w", format="mp4") as container:
            options = x264_options(video, size)
            stream = container.add_stream("libx264", max(round(video.index.fps), 1), options)
            stream.time_base = tick
            with closing(_encode(video, size, stream)) as packets:
                for packet, time in zip(packets, map(int, decoded), strict=True):
                    start, end = shown[packet.pts :][:2].tolist()
                    packet.pts, packet.dts, packet.duration = start, time, end - start
                    packet.time_base = tick
                    container.mux(packet)

    with suppress(VideoError), closing(VideoFile(str(target))) as copy:
        new_tick, new = _clock(copy)
        if len(new) == len(shown) and np.allclose(
            new * float(new_tick), shown * float(tick), 0, 0.01
        ):
            return
    raise VideoError(source, "has frame times that an MP4 cannot hold; encode it at a steady rate")


def _clock(video: VideoFile) -> tuple[Fraction, np.ndarray]:
    """A tick in seconds, and the ticks at which each frame starts and the last one ends."""
    index = video.index
    if index.times is not None and index.tick:
        return index.tick, np.rint(index.times / float(index.tick)).astype(int)
    rate = Fraction(index.fps).limit_denominator(int(2**27 / max(index.fps, 1)))
    return Fraction(1, rate.numerator), np.arange(index.frames + 1) * rate.denominator


def _encode(
    video: VideoFile, size: int, stream: av.VideoStream
) -> Generator[av.Packet, None, None]:
    """Packets whose `pts` is their frame's number."""
    display = video.index.display.resized(*smaller(video.height, video.width, size))
    is_scaled, encoder = min(video.height, video.width) > size, stream.codec_context
    with blame_file(video.path), closing(video.stored_frames(range(video.frames))) as stored:
        for number, frame in enumerate(_as_yuv(stored, display, is_scaled=is_scaled)):
            if number == 0:
                encoder.height, encoder.width = frame.height, frame.width
                encoder.pix_fmt = frame.format.name
                encoder.colorspace, encoder.color_range = frame.colorspace, frame.color_range
                encoder.thread_type, encoder.thread_count = "FRAME", X264_THREADS
                encoder.open()
            frame.pts, frame.time_base = number, encoder.time_base
            frame.pict_type = av.video.frame.PictureType.NONE  # else the original's would be kept
            yield from stream.encode(frame)
        yield from stream.encode()


def _as_yuv(
    frames: Iterator[av.VideoFrame], display: Display, *, is_scaled: bool
) -> Iterator[av.VideoFrame]:
    """Upright 8-bit frames with square pixels, in the matrix and range of the first."""
    to_rgb, to_yuv, first = VideoReformatter(), VideoReformatter(), None
    for frame in frames:
        is_hdr = frame.color_trc in (PQ, HLG)
        if is_hdr:  # Only these pass through RGB, where they are tone-mapped.
            frame = av.VideoFrame.from_ndarray(display.show(frame, to_rgb).numpy())
        if first is None:
            first = frame
            has_all_colour = frame.format.chroma_width(2) == 2 and not is_scaled
            is_odd = display.height % 2 or display.width % 2
            layout = "yuv444p" if has_all_colour or is_odd else "yuv420p"
            is_full = frame.color_range == ColorRange.JPEG and not frame.format.is_rgb
        height, width = (frame.height, frame.width) if is_hdr else display.unturned
        frame = to_yuv.reformat(
            frame,
            width,
            height,
            layout,
            src_colorspace=_MATRICES.get(frame.colorspace),
            dst_colorspace=_MATRICES.get(first.colorspace, Colorspace.ITU601),
            dst_color_range=ColorRange.JPEG if is_full else ColorRange.MPEG,
            threads=1,
        )
        yield _turned(frame, display) if display.is_turned and not is_hdr else frame


def _turned(frame: av.VideoFrame, display: Display) -> av.VideoFrame:
    def rows(plane: Any) -> np.ndarray:
        return np.frombuffer(plane, np.uint8).reshape(plane.height, -1)[:, : plane.width]

    upright = av.VideoFrame(display.width, display.height, frame.format.name)
    upright.colorspace, upright.color_range = frame.colorspace, frame.color_range
    for old, new in zip(frame.planes, upright.planes, strict=True):
        rows(new)[:] = display.turn(rows(old))
    return upright


def scale_frames(source: str, target: Path, size: int) -> None:
    """Images stay images, since a clip then decodes only its own, at any `data.folder_fps`."""
    target.mkdir()
    with closing(FrameFolder(source)) as folder:
        height, width = smaller(folder.height, folder.width, size)
        for index, name in enumerate(folder.names):
            pixels = folder.stored_image(index)
            if (height, width) == (folder.height, folder.width):
                shutil.copyfile(os.path.join(source, name), target / name)
            elif pixels.dtype != np.uint8:  # A run chooses their range from all of its videos.
                _save_deep(_resize_deep(pixels, height, width), target / name)
            else:
                image = Image.fromarray(folder.show(pixels))
                image = image.resize((width, height), Image.Resampling.BILINEAR)
                if name.lower().endswith((".jpg", ".jpeg", ".webp")):
                    image.save(target / name, quality=IMAGE_QUALITY)
                else:
                    image.save(target / name)


def _resize_deep(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    """From [H, W, 3] to [height, width, 3] of the same type, with one channel if it is grey."""
    is_grey = np.array_equal(pixels[..., :2], pixels[..., 1:], equal_nan=True)
    channels = []
    for channel in range(1 if is_grey else 3):
        image = Image.fromarray(pixels[..., channel].astype(np.float32))
        channels.append(np.asarray(image.resize((width, height), Image.Resampling.BILINEAR)))
    resized = np.stack(channels, axis=-1)
    if pixels.dtype.kind != "f":
        limits = np.iinfo(pixels.dtype)
        resized = np.rint(resized, dtype=np.float64).clip(limits.min, limits.max)
    return resized.astype(pixels.dtype.newbyteorder("="))


def _save_deep(pixels: np.ndarray, path: Path) -> None:
    height, width, channels = pixels.shape
    is_png = path.suffix.lower() == ".png" and pixels.dtype == np.uint16
    if channels == 1:
        Image.fromarray(pixels[..., 0]).save(path, "PNG" if is_png else "TIFF")
        return
    # Pillow writes no colour of 16 bits.
    codec, layout = ("png", "rgb48be") if is_png else ("tiff", "rgb48le")
    encoder = cast(av.VideoCodecContext, av.CodecContext.create(codec, "w"))
    encoder.height, encoder.width, encoder.pix_fmt = height, width, layout
    encoder.thread_count = 1
    (packet,) = encoder.encode(av.VideoFrame.from_ndarray(pixels, layout)) + encoder.encode(None)
    path.write_bytes(bytes(packet))
