"""Histograms of optical flow, and a clip's pace: how fast things move, which way, where and when.

Frames that are spread over a video are the same at any pace. So each comes with a second one, a
fixed time later. Nothing here is learnt.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nlnet.models.streams import Streams
from nlnet.nn.fast.precision import at_least_float32, without_autocast

SIDE = 40  # of the grid on which flow is found. So coarse a grid keeps most steps near one cell.
FLAT = 0.001  # a squared gradient this small, about 2 grey levels a cell, tells little of the flow
# A sensor's noise alone seldom gives more than these.
FLICKER, NOISE = 0.017, 0.04  # a cell's change, one grey level; and flow, in cells
SLOW = 0.002  # cells; a mean flow far below this counts as none
STEADY = 0.001  # a mean change far below this counts as none
DIRECTIONS, TIMES, PLACES = 4, 6, 7
HISTOGRAMS = 2 * DIRECTIONS * TIMES * PLACES**2
FLOW_CHANNELS = HISTOGRAMS + 1  # and the pace


class WithFlow(nn.Module):
    """Embeds the first frame of each pair, and puts the flow's channels after the side's."""

    def __init__(self, embedding: nn.Module) -> None:
        super().__init__()
        self.embedding = embedding

    def forward(self, clips: Tensor) -> Streams:
        x = self.embedding(clips[:, :, ::2])
        flow = torch.cat([flow_histograms(clips), pace(clips)], 1)
        flow = flow[:, :, None, None, None].expand(-1, -1, *x.side.shape[2:])
        return Streams(x.map, torch.cat([x.side, flow.to(x.side.dtype)], 1))


class BesideFlow(nn.Module):
    """A layer that the flow's channels go round."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Streams) -> Streams:
        y = self.layer(Streams(x.map, x.side[:, :-FLOW_CHANNELS]))
        return Streams(y.map, torch.cat([y.side, x.side[:, -FLOW_CHANNELS:]], 1))


def flow_histograms(clips: Tensor) -> Tensor:
    """Normalised clips [B, 3, 2T, H, W] of T pairs of frames -> [B, HISTOGRAMS].

    The first half says how much moves in each part of the picture. The second says what share of
    the motion lies at each side of its own middle, wherever that is and whatever its size.
    """
    with without_autocast(clips), torch.no_grad():
        first, second = at_least_float32(clips).mean(1).unflatten(1, (-1, 2)).unbind(2)
        u, v = optical_flow(first, second)
        flow = (torch.stack([u, -u, v, -v], 2) - NOISE).relu()  # [B, T, DIRECTIONS, SIDE, SIDE]

        axis = _axis(SIDE, flow)
        in_picture = _histogram(flow, axis.expand(1, 1, -1), axis.expand(1, 1, -1))
        energy = flow.sum(2).square() + 1e-8
        about_middle = _histogram(flow, _centred(energy.sum(3)), _centred(energy.sum(2)))
        amounts = (in_picture / SLOW).log1p()
        shares = (about_middle / (about_middle.mean(1, keepdim=True) + SLOW / 10)).sqrt()
        return torch.cat([amounts / 8, shares / 3], 1)  # so that they vary as the features do


def pace(clips: Tensor) -> Tensor:
    """The log of the change within a pair, over the change in the whole clip: -> [B, 1].

    Flow also grows with the size of a person and their movement, which cancels here while much of
    the picture moves. A clip that hardly changes tends to 0, as a quick one does. A movement that
    is repeated has the same pace in any window, but a single one has less in a longer window.
    """
    with without_autocast(clips), torch.no_grad():
        frames = _on_grid(at_least_float32(clips).mean(1))  # [B, 2T, SIDE, SIDE]
        changes = frames[:, 1::2] - frames[:, ::2], frames - frames.mean(1, keepdim=True)
        in_pair, in_clip = (F.softshrink(each, FLICKER).abs().mean((1, 2, 3)) for each in changes)
        return ((in_pair + STEADY) / (in_clip + STEADY)).log()[:, None]


def optical_flow(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Lucas and Kanade (1981): grey frames [..., H, W] -> u and v [..., SIDE, SIDE], in cells.

    In a window about each cell, (u, v) is the least-squares solution of I_x u + I_y v + I_t = 0.
    """
    axis, cell = _axis(SIDE, first), 2 / SIDE
    first, second = _on_grid(first), _on_grid(second)
    (slope,) = torch.gradient(torch.eye(SIDE, dtype=axis.dtype, device=axis.device), dim=0)
    i_x, i_y = (first + second) / 2 @ slope.T, slope @ (first + second) / 2
    i_t = F.softshrink(second - first, FLICKER)

    window = _averages(axis, axis, cell)
    products = torch.stack([i_x * i_x, i_x * i_y, i_y * i_y, i_x * i_t, i_y * i_t])
    xx, xy, yy, xt, yt = window @ products @ window.T
    xx, yy = xx + FLAT, yy + FLAT
    determinant = xx * yy - xy * xy
    return (xy * yt - yy * xt) / determinant, (xy * xt - xx * yt) / determinant


def _on_grid(frames: Tensor) -> Tensor:
    """[..., H, W] -> [..., SIDE, SIDE], blurred by three quarters of a cell."""
    axis = _axis(SIDE, frames)
    rows, columns = (_averages(axis, _axis(n, frames), 1.5 / SIDE) for n in frames.shape[-2:])
    return rows @ frames @ columns.T


def _histogram(flow: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """Soft bins of time, and of the rows' and columns' coordinates [B, T, SIDE]: -> [B, bins]."""
    times = _averages(_axis(TIMES, flow), _axis(flow.shape[1], flow), 1.1 / TIMES)
    rows, columns = (_bumps(_axis(PLACES, flow), each, 1.1 / PLACES)[:, :, None] for each in (y, x))
    by_frame = (rows @ flow @ columns.mT).flatten(2) * (PLACES / SIDE) ** 2
    return (times @ by_frame).flatten(1)


def _centred(energy: Tensor) -> Tensor:
    """Each cell's distance from its frame's mean, in two of the clip's standard deviations."""
    axis = _axis(SIDE, energy)
    distance = axis - (energy * axis).sum(2, keepdim=True) / energy.sum(2, keepdim=True)
    variance = (energy * distance.square()).sum((1, 2), True) / energy.sum((1, 2), True)
    return distance / (2 * (variance + (2 / SIDE) ** 2).sqrt())


def _axis(length: int, like: Tensor) -> Tensor:
    """The middles of so many equal parts of -1 to 1."""
    return (2 * torch.arange(length, dtype=like.dtype, device=like.device) + 1) / length - 1


def _bumps(centres: Tensor, positions: Tensor, width: float) -> Tensor:
    """A Gaussian about each centre: [K], [..., N] -> [..., K, N]."""
    distances = (positions[..., None, :] - centres[:, None]) / width
    return (-distances.square().clamp(max=50) / 2).exp()  # Denormal numbers would slow a CPU.


def _averages(centres: Tensor, positions: Tensor, width: float) -> Tensor:
    """Weights [K, N] that take a Gaussian average about each centre."""
    bumps = _bumps(centres, positions, max(width, 0.5 / len(positions)))
    return bumps / bumps.sum(1, keepdim=True)
