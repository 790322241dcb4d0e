"""Open a local file's main video stream with PyAV, and decode it from the start."""

import errno
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from typing import Any, cast

import av
from av.stream import Discard, Disposition

from nlnet.data.video.limits import MAX_PIXELS, check_frame_size
from nlnet.errors import VideoError

# FFmpeg picks a format by content, and playlists, concat scripts and image patterns would open
# other files. These formats hold all their own data.
_CONTAINERS = "mov,matroska,avi,mpeg,mpegts,flv,asf,ogg,mxf,gif,dv,yuv4mpegpipe,ivf,nut,rm,wtv"
# These have no timestamps, only a rate. FFmpeg makes some up.
RAW_STREAMS = ("h263", "h264", "hevc", "obu", "m4v", "mpegvideo", "mjpeg", "jpeg_pipe")
_FORMATS = ",".join([_CONTAINERS, *RAW_STREAMS])
_PICTURES = Disposition.attached_pic | Disposition.timed_thumbnails
# Decoders check the padded size, so leave room: `check_frame_size` applies the exact limit.
_DECODER_OPTIONS = {"max_pixels": str(2 * MAX_PIXELS)}
# PyAV 18 refuses a file whose title, say, is not UTF-8. PyAV 19 opens it, and has no such option.
ANY_METADATA: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__ < "19" else {}


class Stream:
    """An open container and its main video stream. Close it after use."""

    def __init__(self, path: str) -> None:
        self.path = path
        try:
            self.container = av.open(
                f"file:{path}",
                options=_DECODER_OPTIONS,
                container_options={"format_whitelist": _FORMATS, "protocol_whitelist": "file"},
                **ANY_METADATA,
            )
        except av.ArgumentError as error:  # FFmpeg knows the format, and it is none of those.
            raise VideoError(
                path,
                "is not a video in a format that is read, but an image, sound, a playlist, bare "
                "pixels or a rare format; convert it to MP4 or leave it out",
            ) from error
        try:
            self.video = self._main_video()
        except VideoError:
            self.close()
            raise
        self.format = self.container.format.name.split(",")[0]
        self.decoder = self.video.codec_context
        self.codec = self.decoder.codec.canonical_name
        self.decoder.options = dict(_DECODER_OPTIONS)
        # Loader workers already fill the cores, and frame threads can hang on an early exit.
        self.decoder.thread_count = 1
        for other in self.container.streams:
            if other is not self.video:
                other.discard = Discard.all

    def _main_video(self) -> av.VideoStream:
        videos = [s for s in self.container.streams.video if not s.disposition & _PICTURES]
        if not videos:
            raise VideoError(self.path, "has no video stream; replace it or leave it out")
        videos = [s for s in videos if s.disposition & Disposition.default] or videos
        videos = [s for s in videos if s.codec_context is not None]
        if not videos:
            raise VideoError(self.path, "uses a codec that PyAV lacks; re-encode it as H.264")
        video = max(videos, key=lambda s: s.codec_context.height * s.codec_context.width)
        check_frame_size(self.path, video.codec_context.height, video.codec_context.width)
        return video

    def close(self) -> None:
        self.container.close()

    def packets(self) -> Iterator[av.Packet]:
        """Yield packets from the current position, except empty ones, which would end a decode."""
        # PyAV's generator leaks its buffers if it is dropped without being closed.
        demuxed = cast(Generator[av.Packet, None, None], self.container.demux(self.video))
        with closing(demuxed):
            for packet in demuxed:
                if packet.size:
                    yield packet
                elif packet.pos is None:  # PyAV's marker for the end of the file.
                    return

    def decode_straight(self) -> Iterator[av.VideoFrame]:
        """Yield every frame of a newly opened stream. This order defines the frame numbers."""
        started = False
        for packet in self.packets():
            try:
                frames = self.decoder.decode(packet)
            except av.InvalidDataError:
                if started:
                    raise
                continue  # A recording may begin between keyframes.
            started = started or bool(frames)
            yield from frames
        yield from self.decoder.decode(None)


@contextmanager
def blame_file(path: str) -> Iterator[None]:
    """Report FFmpeg's and the system's errors as faults of this video."""
    try:
        yield
    except (av.FFmpegError, OSError) as error:
        if error.errno == errno.EACCES:
            raise VideoError(path, "cannot be read; check its permissions") from error
        if error.errno == errno.ENOTSUP:
            raise VideoError(
                path,
                "uses a feature that PyAV lacks, such as YCgCo colour; "
                "re-encode it as H.264 with BT.709 colour",
            ) from error
        raise VideoError(
            path,
            f"is damaged, truncated or not a video ({error.strerror}); replace it or leave it out",
        ) from error
