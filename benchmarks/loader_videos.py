"""Videos for the loader's benchmark."""

from pathlib import Path

import av
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

FPS = 30


def write_video(path: Path, frames: int, height: int, width: int, codec: str = "libx264") -> Path:
    """A camera that drifts, turns and zooms over a textured scene, while an object crosses it.

    H.264 gets x264's defaults, which choose the B-frames, at the quality of Kinetics copies.
    """
    torch.manual_seed(0)
    scene, thing = _texture(2 * height, 2 * width), _texture(height // 2, width // 4)
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, FPS, {"crf": "20"} if codec == "libx264" else {})
        encoder = stream.codec_context
        encoder.height, encoder.width, encoder.thread_count = height, width, 1
        for time in np.arange(frames) / FPS:
            zoom, turn = 0.5 + 0.1 * np.sin(time), 0.05 * np.sin(2 * time)
            camera = [[zoom, -turn, 0.3 * np.sin(0.7 * time)], [turn, zoom, 0.1 * np.cos(time)]]
            grid = F.affine_grid(torch.tensor([camera]).float(), [1, 3, height, width], False)
            picture = F.grid_sample(scene[None], grid, align_corners=False)[0]
            top, left = height // 4, round(width * (1 + np.sin(1.5 * time)) / 3)
            picture[:, top : top + height // 2, left : left + width // 4] = thing
            picture += 4 * torch.randn(height, width)  # the sensor's noise
            pixels = picture.clamp(0, 255).byte().movedim(0, -1).contiguous().numpy()
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(stream.encode())
    return path


def _texture(height: int, width: int) -> Tensor:
    """Detail at every scale, as in a photograph: [3, H, W]."""
    layers = [torch.randn(1, 1, 2**k, 2**k) + torch.randn(1, 3, 2**k, 2**k) / 4 for k in range(9)]
    return 128 + 16 * sum(F.interpolate(x, (height, width), mode="bilinear")[0] for x in layers)


def repeat_video(source: Path, path: Path, times: int) -> Path:
    """Copy the packets, so that a clip holds the same work as in the source."""
    with av.open(path, "w") as new:
        for turn in range(times):
            with av.open(source) as old:
                video = old.streams.video[0]
                stream = new.streams[0] if turn else new.add_stream_from_template(video)
                for packet in old.demux(video):
                    if packet.size:
                        packet.pts += turn * video.duration
                        packet.dts += turn * video.duration
                        packet.stream = stream
                        new.mux(packet)
    return path
