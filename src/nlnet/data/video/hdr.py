"""Map HDR colours to those of an ordinary screen, by ITU-R BT.2100, BT.2087 and BT.2408.

FFmpeg's scaler can too, but it cuts off highlights, and takes two seconds for each frame size.
"""

from functools import cache

import numpy as np
from PIL import Image
from PIL.ImageFilter import Color3DLUT

PQ, HLG = 16, 18  # FFmpeg's numbers for the two transfer functions
_WHITE_NITS = 203
_KNEE = 0.75  # Light above this share of white is compressed, so that highlights keep some detail.
_GRID = 65
_BT2020_LUMA = (0.2627, 0.6780, 0.0593)
_BT2020_TO_BT709 = (
    (1.6605, -0.5876, -0.0728),
    (-0.1246, 1.1329, -0.0083),
    (-0.0182, -0.1006, 1.1187),
)


def tone_map(pixels: np.ndarray, transfer: int) -> np.ndarray:
    """uint8 [H, W, 3] in BT.2020 with the `transfer` PQ or HLG -> the same in BT.709."""
    return np.array(Image.fromarray(pixels).filter(_table(transfer)))


@cache
def _table(transfer: int) -> Color3DLUT:
    signal = np.indices([_GRID] * 3).T / (_GRID - 1)  # Red changes fastest.
    nits = _pq_nits(signal) if transfer == PQ else _hlg_nits(signal)
    light = (nits @ np.transpose(_BT2020_TO_BT709) / _WHITE_NITS).clip(0)
    excess = (light.max(-1, keepdims=True) - _KNEE).clip(0)
    # One factor for the three channels keeps the hue.
    light *= (_KNEE + excess / (1 + excess / (1 - _KNEE))) / (_KNEE + excess)
    return Color3DLUT(_GRID, (light ** (1 / 2.4)).astype(np.float32))


def _pq_nits(signal: np.ndarray) -> np.ndarray:
    root = signal ** (32 / 2523)
    return 10_000 * ((root - 107 / 128).clip(0) / (2413 / 128 - 2392 / 128 * root)) ** (8192 / 1305)


def _hlg_nits(signal: np.ndarray) -> np.ndarray:
    """On the standard's reference screen, of 1,000 nits."""
    bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    scene = np.where(signal <= 0.5, signal**2 / 3, bright)
    return 1000 * scene * (scene @ _BT2020_LUMA)[..., None] ** 0.2
