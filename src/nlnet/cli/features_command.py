"""`nlnet features`: save a feature vector for each video."""

import io
import sys

from nlnet.cli import using
from nlnet.errors import InputError, VideoError
from nlnet.files import check_output, save_output

_EXAMPLES = """example:
  nlnet features runs/mine videos/ --out features.npz

numpy.load("features.npz") then has "videos" [N] and "features" [N, channels]."""


def main(arguments: list[str]) -> None:
    parser = using.parser_for(
        "features",
        "Save each video's last feature map, averaged over its positions and test views.",
        _EXAMPLES,
    )
    using.add_videos(parser)
    using.add_output(parser, "a .npz file")
    using.add_predictor_options(parser)
    given = parser.parse_intermixed_args(arguments)
    using.log_to_stderr()

    inputs = [given.checkpoint, *given.videos]
    check_output(given.out, "--out", [".npz"], inputs=inputs, overwrite=given.overwrite)

    import numpy as np
    from tqdm import tqdm

    from nlnet.inference.batch import each_result, find_videos

    predictor = using.load_predictor(given)
    videos, vectors = find_videos(given.videos), {}
    results = each_result(videos, predictor.read, predictor.features)
    for video, result in tqdm(results, total=len(videos), unit="video", disable=None):
        if isinstance(result, VideoError):
            tqdm.write(using.printable(f"Skipped {video}: {result.reason}"), sys.stderr)
        else:
            vectors[video] = result.numpy()
    if not vectors:
        raise InputError(f"No video could be read, so {given.out} was not written.")
    features = np.stack(list(vectors.values()))
    np.savez(file := io.BytesIO(), videos=np.array(list(vectors)), features=features)
    save_output(given.out, file.getbuffer())

    print(using.printable(f"Wrote {given.out}: {len(features)} videos × {features.shape[1]}."))
    if left_out := len(videos) - len(vectors):
        raise InputError(f"{left_out} of {len(videos)} videos could not be read, and are left out.")
