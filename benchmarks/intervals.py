"""How often the 95% intervals cover the truth, and how wide they are, in simulated experiments.

    python benchmarks/intervals.py

A video is right when a sum of normal effects is above 0, so the true accuracy is known exactly.
"""

import argparse
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from nlnet.runs.intervals import Z, bounds, interval
from nlnet.runs.scores import Scores, mean_average_precision

GROUPS, SEEDS = (4, 15, 70), (1, 3, 5)
BATCH = 50  # experiments that share their groups' sizes


class World(NamedTuple):
    """Effects are standard deviations. A video's own difficulty has 1."""

    accuracies: tuple[float, float] = (0.75, 0.70)  # of a network and of its baseline
    videos: int = 10  # in a group, on average
    sizes: float = 0  # the deviation of the logarithm of that
    seed: float = 0  # lifts one run on all groups
    group: float = 0  # lifts every run on one group
    network_group: float = 0  # lifts one network's runs on one group
    seed_group: float = 0  # lifts one run on one group
    noise: float = 0.5  # lifts one run on one video


MIXED = World(seed=0.12, group=0.5, network_group=0.25, seed_group=0.25)
WORLDS = {
    "videos only": World(),
    "seeds": World(seed=0.25, group=0.2),
    "groups": World(group=0.6, network_group=0.3),
    "seed × group": World(group=0.4, seed_group=0.4),
    "all effects": MIXED,
    "unequal groups": MIXED._replace(sizes=1),
    "98% and 96%": World((0.98, 0.96), 10, 0.5, 0.08, 0.5, 0.15, 0.15),
    "near-ties": World((0.91, 0.90), 5, 0, 0.01, 0.4, 0.03, 0.03, 0.05),
    "a video a group": World((0.9, 0.8), videos=1, seed=0.08),
    "errors in few groups": World((0.95, 0.90), 20, 0.5, 0.1, 1, 0.5, 0.3),
    "groups fail as a whole": World((0.90, 0.85), 10, 0.3, 0.1, 2, 1, 0.5),
}


class Experiments(NamedTuple):
    margins: np.ndarray  # [experiments, network and baseline, seeds, videos]; right if above 0
    sizes: np.ndarray  # [groups]
    expected: np.ndarray  # each run's accuracy on endless groups [experiments, 2, seeds]


def draw(rng: np.random.Generator, world: World, G: int, S: int, count: int) -> Experiments:
    def normal(*shape: int) -> np.ndarray:
        return rng.standard_normal((count, *shape), np.float32)

    sizes = np.ceil(world.videos * rng.lognormal(-(world.sizes**2) / 2, world.sizes, G)).astype(int)
    rest = 1 + world.group**2 + world.network_group**2 + world.seed_group**2 + world.noise**2
    runs = ndtri(world.accuracies)[:, None] * np.sqrt(rest + world.seed**2)
    runs = runs + world.seed * normal(2, S)
    cells = runs[..., None] + world.group * normal(1, 1, G)
    cells += world.network_group * normal(2, 1, G) + world.seed_group * normal(2, S, G)
    margins = cells.repeat(sizes, -1) + normal(1, 1, sizes.sum())
    margins += world.noise * normal(2, S, sizes.sum())
    return Experiments(margins, sizes, ndtr(runs / np.sqrt(rest)))


def of_interest(pair: np.ndarray, difference: bool) -> np.ndarray:
    return pair[:, 0] - pair[:, 1] if difference else pair[:, 0]


def top1(drawn: Experiments, difference: bool) -> tuple[np.ndarray, ...]:
    """The estimates and the bounds that `interval` gives, for many experiments at once."""
    sizes, N = drawn.sizes, drawn.sizes.sum()
    hits = np.add.reduceat(drawn.margins > 0, sizes.cumsum() - sizes, axis=-1, dtype=int)
    hits = of_interest(hits, difference)
    total = hits.sum(-1, keepdims=True)
    effects = total / N - (total - hits) / (N - sizes)
    ends = bounds(total[..., 0] / N, effects, N, N**2 / (sizes**2).sum(), difference=difference)
    return total.mean((1, 2)) / N, *ends


def judge(truth: np.ndarray, estimate: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple:
    """Coverage in percent, and the mean width over an oracle's, which knows the true error."""
    oracle = 2 * Z * np.sqrt(np.mean((estimate - truth) ** 2))
    return 100 * np.mean((low <= truth) & (truth <= high)), np.mean(high - low) / oracle


def simulate(world: World, G: int, S: int, trials: int) -> dict[tuple[bool, str], tuple]:
    """By (difference, truth). The truth is that of "these runs", or the mean over "all seeds"."""
    rng = np.random.default_rng([G, S])
    batches = [draw(rng, world, G, S, BATCH) for _ in range(trials // BATCH)]
    expected = np.concatenate([batch.expected.mean(-1) for batch in batches])
    truths = {"these runs": expected, "all seeds": np.array([world.accuracies])}
    results = {}
    for difference in (True, False):
        figures = np.concatenate([top1(batch, difference) for batch in batches], axis=1)
        for name, truth in truths.items():
            results[difference, name] = judge(of_interest(truth, difference), *figures)
    return results


def as_scores(margins: np.ndarray, labels: np.ndarray, sizes: np.ndarray) -> Scores:
    """One run. `labels` are class numbers [videos], or bool [videos, classes] as `margins` are."""
    if labels.ndim == 1:
        C = max(labels.max() + 1, 2)
        scores = np.eye(C)[np.where(margins > 0, labels, (labels + 1) % C)]
    else:
        scores = margins
    groups = np.arange(len(sizes)).repeat(sizes).astype(str).tolist()
    return Scores([str(n) for n in range(len(labels))], [], scores, labels, groups)


def simulate_classes(metric: str, G: int, S: int, trials: int) -> dict[bool, tuple]:
    """Mean-class accuracy or mAP through `interval` itself, with all effects and uneven classes."""
    rng, shares = np.random.default_rng([G, S]), np.array([0.4, 0.3, 0.2, 0.1])

    def experiment(G: int, S: int, world: World = MIXED) -> tuple[list, np.ndarray]:
        drawn = draw(rng, world, G, S, 1)
        margins, N = drawn.margins[0], drawn.sizes.sum()
        labels = rng.choice(len(shares), N, p=shares)
        if metric == "map":  # a positive's score is its margin, and a negative's lies about -1
            labels = rng.random((N, len(shares))) < shares
            scatter = rng.normal(0, 0.5, (2, S, *labels.shape))
            margins = scatter + np.where(
                labels, margins[..., None], rng.normal(-1, 1, labels.shape)
            )
        runs = [[as_scores(run, labels, drawn.sizes) for run in network] for network in margins]
        return runs, drawn.expected[0, :, 0]

    truth_at = np.asarray  # classes are equally hard, so mean-class accuracy has top-1's truth
    if metric == "map":  # found on 20,000 groups, for accuracies on a grid
        grid, found = np.linspace(0.5, 0.9, 5), []
        for accuracy in grid:
            world = MIXED._replace(accuracies=(accuracy, accuracy), seed=0)
            runs = [run for (run,) in experiment(20_000, 1, world)[0]]
            found.append(
                np.mean([mean_average_precision(r.probabilities, r.targets) for r in runs])
            )
        truth_at = np.polynomial.Polynomial.fit(grid, np.array(found) / 100, 2)

    rows: dict[bool, list] = {True: [], False: []}
    for _ in range(trials):
        runs, expected = experiment(G, S)
        truth = truth_at(expected if S == 1 else np.array(MIXED.accuracies))
        means = [np.mean([run.metrics()[metric] for run in network]) for network in runs]
        for difference, row in rows.items():
            ends = interval(runs[0], runs[1] if difference else None, metric)
            row.append([*of_interest(np.array([100 * truth, means]), difference), *ends])
    return {difference: judge(*np.array(row).T) for difference, row in rows.items()}


def print_table(title: str, columns: list[str], rows: dict[str, list[tuple]]) -> None:
    print(f"\n| {title} | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for name, cells in rows.items():
        print(f"| {name} |", *(f"{covered:.1f} ({width:.1f}) |" for covered, width in cells))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=5000, help="a fifth for mean-class and mAP")
    trials = parser.parse_args().trials
    designs = list(product(GROUPS, SEEDS))
    results = {n: {d: simulate(w, *d, trials) for d in designs} for n, w in WORLDS.items()}
    by_class = {
        name: [simulate_classes(metric, *design, trials // 5) for design in designs]
        for name, metric in {
            "mean-class, all effects": "mean_class",
            "mAP, all effects": "map",
        }.items()
    }
    titles = {True: "difference", False: "score"}
    for difference, title in titles.items():
        rows = {
            name: [
                cells[G, S][difference, "all seeds" if S > 1 else "these runs"] for G, S in designs
            ]
            for name, cells in results.items()
        }
        rows |= {name: [cell[difference] for cell in cells] for name, cells in by_class.items()}
        print_table(title, [f"{G} × {S}" for G, S in designs], rows)
    rows = {
        name: [cells[G, 1][difference, "all seeds"] for difference in titles for G in GROUPS]
        for name, cells in results.items()
        if WORLDS[name].seed
    }
    print_table("one seed", [f"{title}, {G}" for title in titles.values() for G in GROUPS], rows)


if __name__ == "__main__":
    main()
