"""`nlnet features`: save a feature vector for each video."""

import io

from nlnet.cli import using
from nlnet.console import progress
from nlnet.errors import InputError, VideoError
from nlnet.files import save_output

_EXAMPLES = """example:
  nlnet features runs/mine videos/ --out features.npz

numpy.load("features.npz") then has "videos" [N] and "features" [N, channels]."""


def main(arguments: list[str]) -> None:
    about = "Save each video's last feature map, averaged over its positions and test views."
    parser = using.parser_for("features", about, _EXAMPLES)
    using.add_videos(parser)
    using.add_output(parser, "a .npz file")
    using.add_predictor_options(parser)
    given = using.parse(parser, arguments, [".npz"])

    import numpy as np

    from nlnet.inference.batch import each_result, find_videos

    predictor = using.load_predictor(given)
    videos = find_videos(given.videos)
    results = progress(
        each_result(videos, predictor.read, predictor.features), len(videos), "Features"
    )
    vectors = {video: got.numpy() for video, got in results if not isinstance(got, VideoError)}
    if not vectors:
        raise InputError(f"No video could be read, so {given.out} was not written.")
    features = np.stack(list(vectors.values()))
    np.savez(file := io.BytesIO(), videos=np.array(list(vectors)), features=features)
    save_output(given.out, file.getbuffer())

    using.say(f"Wrote {given.out}: {len(features)} videos × {features.shape[1]}.")
    if left_out := len(videos) - len(vectors):
        raise InputError(f"{left_out} of {len(videos)} videos could not be read, and are left out.")
