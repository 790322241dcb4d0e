"""How the peers load a clip: on one thread, from a newly opened file, with a float resize."""

import importlib
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from nlnet.data.transforms import Augmentation

Reader = Callable[[Path, list[int]], Tensor]  # increasing frame numbers -> RGB [T, H, W, 3]


def read_with_pyav(path: Path, indices: list[int]) -> Tensor:
    pictures = []
    for number, frame in _seek_and_decode(path, indices, skip_frame="DEFAULT"):
        if number in indices:
            pictures.append(frame.to_ndarray(format="rgb24", threads=1))
    return torch.from_numpy(np.stack(pictures))


def decode_references(path: Path, indices: list[int]) -> None:
    """The floor: decode the frames that others build on, from the keyframe to the clip's end."""
    for _ in _seek_and_decode(path, indices, skip_frame="NONREF"):
        pass


def _seek_and_decode(
    path: Path, indices: list[int], skip_frame: str
) -> Iterator[tuple[int, av.VideoFrame]]:
    """Frames are numbered by their times, which is right only at a constant frame rate."""
    with av.open(path) as container:
        stream = container.streams.video[0]
        stream.codec_context.thread_count = 1
        stream.codec_context.skip_frame = skip_frame
        start, ticks = stream.start_time or 0, 1 / (stream.average_rate * stream.time_base)
        container.seek(start + int(indices[0] * ticks), stream=stream)
        for frame in container.decode(stream):
            number = round((frame.pts - start) / ticks)
            yield number, frame
            if number >= indices[-1]:
                return


def read_with_pytorchvideo(path: Path, indices: list[int]) -> Tensor:
    from pytorchvideo.data.encoded_video import EncodedVideo

    video = EncodedVideo.from_path(str(path), decode_audio=False)
    stream = video._container.streams.video[0]
    stream.codec_context.thread_count = 1
    # It reads a span of seconds, and leaves it to a transform to pick the frames.
    start, end = max(indices[0] - Fraction(1, 2), 0), indices[-1] + Fraction(1, 2)
    span = video.get_clip(start / stream.average_rate, end / stream.average_rate)["video"]
    video.close()
    return span[:, torch.tensor(indices) - indices[0]].movedim(0, -1)


def read_with_decord(path: Path, indices: list[int]) -> Tensor:
    import decord

    with decord.bridge.use_torch():
        return decord.VideoReader(str(path), num_threads=1).get_batch(indices)


def read_with_torchcodec(path: Path, indices: list[int]) -> Tensor:
    from torchcodec.decoders import VideoDecoder

    decoder = VideoDecoder(path, dimension_order="NHWC", num_ffmpeg_threads=1)
    return decoder.get_frames_at(indices).data


def installed_peers() -> dict[str, Reader]:
    """The peers that can be imported. Prints a line for each."""
    peers = {}
    for name, module, reader in [
        ("plain PyAV", "av", read_with_pyav),
        ("pytorchvideo", "pytorchvideo.data.encoded_video", read_with_pytorchvideo),
        ("decord", "decord", read_with_decord),
        ("torchcodec", "torchcodec.decoders", read_with_torchcodec),
    ]:
        try:
            importlib.import_module(module)
        except (ImportError, OSError, RuntimeError) as error:  # The last two: FFmpeg is missing.
            print(f"{name} is skipped: {str(error).splitlines()[0]}")
        else:
            print(name, importlib.import_module(module.split(".")[0]).__version__)
            peers[name] = reader
    return peers


def scale_floats(frames: Tensor, short_side: int) -> Tensor:
    """[T, H, W, 3] -> float [T, H', W', 3], without antialiasing, as in PySlowFast."""
    size = [round(side * short_side / min(frames.shape[1:3])) for side in frames.shape[1:3]]
    if size == list(frames.shape[1:3]):
        return frames.float()
    return F.interpolate(frames.movedim(-1, 1).float(), size, mode="bilinear").movedim(1, -1)


def augment_floats(frames: Tensor, augmentation: Augmentation, rng: np.random.Generator) -> Tensor:
    """Scale, crop and flip. Normalising is left out, since nlnet does that on the device."""
    frames = scale_floats(frames, rng.integers(*augmentation.short_side, endpoint=True))
    crop = augmentation.crop
    top, left = rng.integers(np.array(frames.shape[1:3]) - crop, endpoint=True)
    frames = frames[:, top : top + crop, left : left + crop]
    return frames.flip(2) if rng.random() < 0.5 else frames
