"""Find where H.264 or HEVC pieces were joined at an open GOP, without decoding them.

The decoder drops frames at such a join, so packets no longer count frames. Each picture's header
holds its place in the order of display (the picture order count, POC), which jumps there.
See sections 7.3.2 and 7.3.3 of ITU-T H.264, and 7.3.2, 7.3.3 and 7.3.6 of H.265.
"""

import io
import re
from collections.abc import Iterable
from typing import BinaryIO

import numpy as np

_HEADER_BYTES = 200  # more than the fields that are read here
_H264_WITHOUT_CHROMA_FORMAT = (66, 77, 88)  # the Baseline, Main and Extended profiles
_HEVC_SPS = re.compile(rb"[\x21\xa1]\x00...\x42\x01(.*)", re.DOTALL)


class _Bits:
    def __init__(self, data: bytes) -> None:
        data = data[:_HEADER_BYTES].replace(b"\0\0\3", b"\0\0")  # The 3 only breaks up zeros.
        self._text = io.StringIO(f"{int.from_bytes(data):0{8 * len(data)}b}")

    def take(self, width: int) -> int:
        return int(self._text.read(width) or "0", 2)

    def golomb(self, times: int = 1) -> int:
        """The last of some numbers whose leading zeros give their width."""
        for _ in range(times):
            width = 0
            while self._text.read(1) == "0":
                width += 1
            number = (1 << width) - 1 + self.take(width)
        return number


class PictureOrder:
    """Reads POCs from the packets of an MP4 or MKV. Rare syntax is misread, and looks like a join.

    That is safe: the file is then counted by decoding it.
    """

    def __init__(self, codec: str, extradata: bytes) -> None:
        self._is_h264 = codec == "h264"
        self._length_bytes = extradata.ljust(22)[4 if self._is_h264 else 21] % 4 + 1
        if self._is_h264:
            self._read_h264_settings(_Bits(extradata[9:]))
        else:
            found = _HEVC_SPS.search(extradata)
            self._read_hevc_settings(_Bits(found[1] if found else b""))

    def _read_h264_settings(self, sps: _Bits) -> None:
        profile = sps.take(24) >> 16
        sps.golomb()
        if profile not in _H264_WITHOUT_CHROMA_FORMAT:
            sps.take(sps.golomb() == 3)  # 4:4:4 has one more flag.
            sps.golomb(2)  # bit depths
            sps.take(2)
        self._frame_number_bits = sps.golomb() % 13 + 4
        self._poc_bits = sps.golomb(2) % 13 + 4
        sps.golomb()  # reference frames
        sps.take(1)
        sps.golomb(2)  # size
        self._may_have_fields = not sps.take(1)

    def _read_hevc_settings(self, sps: _Bits) -> None:
        layers = sps.take(8) >> 1 & 7
        sps.take(96)  # profile and level, which each further layer may state again
        stated = [sps.take(2) for _ in range(8 if layers else 0)]
        sps.take(sum(88 * (flags >> 1) + 8 * (flags & 1) for flags in stated))
        sps.take(sps.golomb(2) == 3)  # 4:4:4 has one more flag.
        sps.golomb(2)  # size
        self._poc_bits = sps.golomb(7 if sps.take(1) else 3) % 13 + 4  # after any cropping

    def read(self, file: BinaryIO, start: int = 0) -> int | None:
        """The POC's low bits in the packet at `start`, or None where an IDR picture resets it."""
        file.seek(start)
        while length := int.from_bytes(file.read(self._length_bytes)):
            bits = _Bits(unit := file.read(min(length, 16)))
            file.seek(length - len(unit), io.SEEK_CUR)
            kind = bits.take(8) & 31 if self._is_h264 else bits.take(16) >> 9 & 63
            if kind in ((5,) if self._is_h264 else (19, 20)):
                return None
            if self._is_h264 and kind == 1:
                bits.golomb(3)
                bits.take(self._frame_number_bits + self._may_have_fields)
                return bits.take(self._poc_bits)
            if not self._is_h264 and kind < 32:
                bits.take(2 if kind >= 16 else 1)
                bits.golomb(2)
                return bits.take(self._poc_bits)
        return -1

    def jumps(self, open_gops: Iterable[tuple[int, int | None, int]], times: np.ndarray) -> bool:
        """Whether a keyframe's POC fails to follow from that of the packet before it.

        `open_gops` holds (keyframe's packet, POC before it, its POC). `times` are every packet's.
        """
        places = np.argsort(np.argsort(times, kind="stable"))
        step = 2 if self._is_h264 else 1  # H.264 counts fields.
        return any(
            poc != ((before or 0) + step * int(places[n] - places[n - 1])) % 2**self._poc_bits
            for n, before, poc in open_gops
            if n < len(times) - 1  # A cut here left out the frames that come between the two.
        )
