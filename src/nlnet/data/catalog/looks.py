"""How alike videos look, by their thumbnails.

A video's scene is its thumbnail less the data set's mean thumbnail, and its motion is how its four
frames differ from their mean. Similarity is correlation. It is computed in whole numbers, small
enough that float32 adds them exactly in any order, so every machine finds the same links.
"""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from nlnet.data.content import THUMBNAIL_FRAMES, THUMBNAIL_SIZE, rounded_mean

# benchmarks/groups.py measures what these give on real videos.
SAME_SCENE = 0.8
SAME_COLOURS, RELATED_SCENE = 0.9, 0.4  # together, for classmates between which the camera moved
USUAL_COLOURS = 0.6  # the most that two videos may have on average, for colours to count
LIKELY_COPY = 0.95  # of the mean of the scenes' and the motions' similarity
SURE_COPY = 0.98  # Two people who do one exercise before one camera reach 0.97.
# In grey levels. Fainter differences are an encoder's noise, so two still videos move alike.
SCENE_NOISE, MOTION_NOISE = 1.0, 1.5
BACKGROUND_LEVELS, BACKGROUND_SHARE = 5, 0.6

LENGTH = 4000  # of a vector. No partial sum of a dot product then exceeds 2**24.
BLOCK = 2048  # videos that are compared at once
TREES = 4
MAX_QUERIES = 2000
MOTION_SIZE = THUMBNAIL_SIZE // 2
LEVELS = 8  # of each channel, in a histogram of colours
HISTOGRAM_LENGTH = 255


class Links(NamedTuple):
    """Ways to divide the videos, from loose to strict. Each has a set's number for each video."""

    scenes_and_colours: np.ndarray
    scenes: np.ndarray
    class_scenes: np.ndarray  # classmates that look far more alike than any of another class
    likely_copies: np.ndarray
    sure_copies: np.ndarray


class Nearest(NamedTuple):
    """For each query, the video that looks most like it. -1 if there was none to choose from."""

    video: np.ndarray
    similarity: np.ndarray


class Looks:
    """Videos are numbered in the order of `thumbnails`. A mirror image counts as the same."""

    def __init__(self, thumbnails: Iterable[np.ndarray | None], count: int) -> None:
        self.readable = np.zeros(count, bool)
        self._pictures = np.zeros((count, THUMBNAIL_SIZE, THUMBNAIL_SIZE, 3), np.uint8)
        self._frames = np.zeros((count, THUMBNAIL_FRAMES, MOTION_SIZE, MOTION_SIZE), np.uint8)
        self._colours = np.zeros((count, LEVELS**3), np.uint8)
        for video, frames in enumerate(thumbnails):
            if frames is not None:
                self.readable[video] = True
                self._pictures[video] = rounded_mean(frames, 0)
                cells = frames.reshape(-1, MOTION_SIZE, 2, MOTION_SIZE, 2, 3)
                self._frames[video] = rounded_mean(cells, 2, 4, 5)
                self._colours[video] = _root_of_histogram(frames)
        self._mean = self._pictures.sum(0, dtype=np.int64) // max(int(self.readable.sum()), 1)

    def queries(self, among: np.ndarray | bool = True) -> np.ndarray:
        """Enough videos to estimate a share, evenly spaced. `among` is a mask."""
        videos = np.flatnonzero(self.readable & among)
        if len(videos) <= MAX_QUERIES:
            return videos
        return videos[np.arange(MAX_QUERIES) * len(videos) // MAX_QUERIES]

    def has_one_background(self) -> bool:
        """Whether most of a typical video is just as in the others, as before a fixed camera."""
        pictures = self._pictures[self.queries()].astype(np.int64)
        if not len(pictures):
            return False
        is_background = np.abs(pictures - np.median(pictures, 0)).max(-1) <= BACKGROUND_LEVELS
        return bool(is_background.mean() >= BACKGROUND_SHARE)

    def nearest(
        self, queries: np.ndarray, pool: np.ndarray, sets: np.ndarray, apart_from: np.ndarray
    ) -> tuple[Nearest, Nearest]:
        """Among the videos `pool`: the nearest in each query's set, and the nearest outside it.

        Videos with the query's own number in `apart_from` are passed over.
        """
        inside = Nearest(np.full(len(queries), -1), np.full(len(queries), -1.0))
        outside = Nearest(inside.video.copy(), inside.similarity.copy())
        plain, mirrored = self._scenes(queries), self._scenes(queries, mirror=True)
        for start in range(0, len(pool), BLOCK):
            block = pool[start : start + BLOCK]
            scenes = self._scenes(block)
            similarity = np.maximum(_similarity(plain, scenes), _similarity(mirrored, scenes))
            similarity[apart_from[queries, None] == apart_from[block]] = -1
            same_set = sets[queries, None] == sets[block]
            for best, allowed in [(inside, same_set), (outside, ~same_set)]:
                candidates = np.where(allowed, similarity, -1)
                highest = candidates.max(1)
                improved = highest > best.similarity
                best.video[improved] = block[candidates.argmax(1)[improved]]
                best.similarity[improved] = highest[improved]
        return inside, outside

    def links(self, classes: np.ndarray) -> Links:
        """Chain together the videos that look alike."""
        videos = np.flatnonzero(self.readable)
        colours, scenes, class_scenes, likely_copies, sure_copies = [], [], [], [], []
        best_of_other_class = np.full(len(classes), -1.0)

        def link_block(block: np.ndarray) -> np.ndarray:
            scene, both = self._compare(block)
            scenes.append(_pairs(block, scene >= SAME_SCENE))
            likely_copies.append(_pairs(block, both >= LIKELY_COPY))
            sure_copies.append(_pairs(block, both >= SURE_COPY))
            return scene

        for block in self._blocks(videos):
            others = np.where(classes[block, None] != classes[block], link_block(block), -1)
            best_of_other_class[block] = np.maximum(best_of_other_class[block], others.max(1))

        # Copies and takes are mostly classmates, so no tree may be the only one to compare those.
        labels = np.unique(classes[videos])
        for label in labels if len(labels) > 1 else []:
            for block in self._blocks(videos[classes[videos] == label]):
                halfway = (1 + best_of_other_class[block, None]) / 2
                scene = link_block(block)
                stands_out = scene >= np.maximum(halfway, SAME_SCENE)
                class_scenes.append(_pairs(block, stands_out & stands_out.T))
                roots = self._colours[block].astype(np.float32)
                same_colours = roots @ roots.T >= SAME_COLOURS * HISTOGRAM_LENGTH**2
                colours.append(_pairs(block, same_colours & (scene >= RELATED_SCENE)))

        # Before one camera all videos have the same colours, which then say nothing.
        mean_root = self._colours.sum(0, dtype=np.int64) // max(len(videos), 1)
        if mean_root @ mean_root > USUAL_COLOURS * HISTOGRAM_LENGTH**2:
            colours = []

        count = len(classes)
        return Links(
            scenes_and_colours=_chains(count, colours + scenes + likely_copies),
            scenes=_chains(count, scenes + likely_copies),
            class_scenes=_chains(count, class_scenes + likely_copies),
            likely_copies=_chains(count, likely_copies),
            sure_copies=_chains(count, sure_copies),
        )

    def _compare(self, block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The similarity [n, n] of the scenes, and that of the scenes and motions together."""
        scenes, motions = self._scenes(block), self._motions(block)
        scene = _similarity(scenes, scenes)
        both = scene + _similarity(motions, motions)
        mirrored_scene = _similarity(self._scenes(block, mirror=True), scenes)
        mirrored_both = mirrored_scene + _similarity(self._motions(block, mirror=True), motions)
        return np.maximum(scene, mirrored_scene), np.maximum(both, mirrored_both) / 2

    def _blocks(self, videos: np.ndarray) -> Iterator[np.ndarray]:
        """Sets of at most BLOCK videos, such that look-alikes very likely meet in one.

        Comparing all pairs would take quadratic time. So larger sets are halved again and again
        by which of two videos each is nearer to, in several ways (random projection trees).
        """
        if len(videos) <= BLOCK:
            yield from [videos] if len(videos) else []
            return
        starts = range(0, len(videos), BLOCK)
        sketches = np.concatenate([self._sketches(videos[n : n + BLOCK]) for n in starts])
        for tree in range(1, TREES + 1):
            parts = [np.arange(len(videos))]
            while parts:
                part = parts.pop()
                if len(part) <= BLOCK:
                    yield videos[part]
                    continue
                place = tree * len(part) // (2 * TREES + 1)
                direction = sketches[part[place]] - sketches[part[-place]]
                order = np.argsort(sketches[part] @ direction, kind="stable")
                parts += [np.sort(half) for half in np.array_split(part[order], 2)]

    def _scenes(self, videos: np.ndarray, *, mirror: bool = False) -> np.ndarray:
        pictures = self._pictures[videos]  # [n, H, W, 3]
        if mirror:
            pictures = pictures[:, :, ::-1]
        return _normalised(pictures - self._mean, SCENE_NOISE)

    def _motions(self, videos: np.ndarray, *, mirror: bool = False) -> np.ndarray:
        frames = self._frames[videos].astype(np.int64)  # [n, T, H, W]
        if mirror:
            frames = frames[..., ::-1]
        # Each mean is taken off by scaling up the rest, so that the values stay whole.
        frames = frames * THUMBNAIL_FRAMES - frames.sum(1, keepdims=True)
        frames = frames * MOTION_SIZE**2 - frames.sum((2, 3), keepdims=True)
        return _normalised(frames, MOTION_NOISE * THUMBNAIL_FRAMES * MOTION_SIZE**2)

    def _sketches(self, videos: np.ndarray) -> np.ndarray:
        """Scenes of 4×4 pixels, folded down the middle so that a mirror image has the same."""
        cell = THUMBNAIL_SIZE // 4
        small = (self._pictures[videos] - self._mean).reshape(-1, 4, cell, 4, cell, 3).sum((2, 4))
        return _normalised(small[:, :, :2] + small[:, :, :1:-1], SCENE_NOISE * 2 * cell**2)


def joined(*divisions: np.ndarray) -> np.ndarray:
    """The sets that result if videos are together wherever one of these divisions has them so."""
    videos = np.arange(len(divisions[0]))
    return _chains(len(videos), [_to_first_of_set(videos, sets) for sets in divisions])


def _root_of_histogram(frames: np.ndarray) -> np.ndarray:
    """A vector of HISTOGRAM_LENGTH. The product of two is their Bhattacharyya coefficient."""
    red, green, blue = (frames.reshape(-1, 3) // (256 // LEVELS)).astype(np.int64).T
    counts = np.bincount((red * LEVELS + green) * LEVELS + blue, minlength=LEVELS**3)
    return np.rint(HISTOGRAM_LENGTH * np.sqrt(counts / len(red)))


def _normalised(values: np.ndarray, noise: float) -> np.ndarray:
    """Integers [n, ...] as centred vectors [n, D + 1] of whole numbers, of length LENGTH.

    The last component stands for the noise, and makes faint vectors alike.
    """
    size = math.prod(values.shape[1:])
    values = values.reshape(len(values), size)
    values = values - values.sum(1, keepdims=True) // size
    values = np.pad(values, [(0, 0), (0, 1)], constant_values=round(noise * math.sqrt(size)))
    lengths = np.sqrt((values * values).sum(1, keepdims=True))
    return np.rint(values * LENGTH / lengths).astype(np.float32)


def _similarity(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first @ second.T / np.float32(LENGTH**2)


def _pairs(block: np.ndarray, is_linked: np.ndarray) -> np.ndarray:
    """A few pairs [2, P] of the block's videos, which make the same chains as all its links."""
    _, sets = connected_components(coo_array(is_linked), directed=False)
    return _to_first_of_set(block, sets)


def _to_first_of_set(videos: np.ndarray, sets: np.ndarray) -> np.ndarray:
    _, first, set_of = np.unique(sets, return_index=True, return_inverse=True)
    pairs = np.stack([videos, videos[first[set_of]]])
    return pairs[:, pairs[0] != pairs[1]]


def _chains(count: int, pairs: list[np.ndarray]) -> np.ndarray:
    first, second = np.concatenate([np.empty((2, 0), int), *pairs], axis=1)
    graph = coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return connected_components(graph, directed=False)[1].astype(np.int64)
