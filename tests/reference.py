"""The paper's equations as loops over positions, in float64. Nothing here comes from nlnet."""

import itertools
import math

import torch


def pairwise(kind, theta_i, phi_j, w_f, scale):
    if kind in ("gaussian", "embedded_gaussian"):
        return torch.exp(scale * torch.dot(theta_i, phi_j))
    if kind == "dot_product":
        return scale * torch.dot(theta_i, phi_j)
    score = scale * torch.dot(w_f, torch.cat([theta_i, phi_j]))
    return score * (score > 0)


def response(kind, theta_i, phis, gs, w_f, scale):
    f = [pairwise(kind, theta_i, phi_j, w_f, scale) for phi_j in phis]
    normaliser = sum(f) if "gaussian" in kind else len(f)
    return sum(f_ij * g_j for f_ij, g_j in zip(f, gs, strict=True)) / normaliser


def operation(query, key, value, kind, w_f=None, scale=1.0):
    return torch.stack(
        [
            torch.stack([response(kind, q_i, keys, values, w_f, scale) for q_i in queries])
            for queries, keys, values in zip(query, key, value, strict=True)
        ]
    )


def pool(features, sizes):
    """Max over each 2×2 of a dict keyed by (t, h, w). An odd last row or column is dropped."""
    kept = [max(size // 2 * 2, 1) for size in sizes[1:]]
    cells = {}
    for (t, h, w), vector in features.items():
        if h < kept[0] and w < kept[1]:
            cells.setdefault((t, h // 2, w // 2), []).append(vector)
    return {place: torch.stack(vectors).amax(0) for place, vectors in cells.items()}


def time_code(frame, frames, width):
    code = []
    for pair in range(0, width, 2):
        angle = math.pi * 4 ** (pair / width) * (frame + 0.5) / frames
        code += [math.cos(angle), math.sin(angle)]
    return torch.tensor(code[:width], dtype=torch.float64)


def block(
    x,
    weights,
    kind,
    extent="spacetime",
    subsample="none",
    scale=False,
    group_frames=None,
    position="none",
):
    """W_z y for every position of x [B, C, ...], before the norm and the residual."""

    def embed(name, features):
        if f"{name}.weight" not in weights:
            return features
        matrix, bias = weights[f"{name}.weight"], weights[f"{name}.bias"]
        return {place: matrix @ vector + bias for place, vector in features.items()}

    def sees(i, j):
        if extent == "time":
            return i[1:] == j[1:]
        run = 1 if extent == "space" else group_frames
        return run is None or i[0] // run == j[0] // run

    sizes = (1, 1, *x.shape[2:])[-3:]
    factor = len(weights["g.bias"]) ** -0.5 if scale and kind == "embedded_gaussian" else 1.0
    pooling = "none" if extent == "time" else subsample
    outputs = []
    for sample in x.reshape(*x.shape[:2], *sizes):
        x_i = {i: sample[:, i[0], i[1], i[2]] for i in itertools.product(*map(range, sizes))}
        x_j = pool(x_i, sizes) if pooling == "before" else x_i
        theta, phi, g = embed("theta", x_i), embed("phi", x_j), embed("g", x_j)
        if position == "time":
            theta, phi, g = (
                {i: v + time_code(i[0], sizes[0], len(v)) for i, v in features.items()}
                for features in (theta, phi, g)
            )
        if pooling == "after":
            phi, g = pool(phi, sizes), pool(g, sizes)
        y = {}
        for i in x_i:
            seen = [j for j in phi if sees(i, j)]
            phis, gs = [phi[j] for j in seen], [g[j] for j in seen]
            y[i] = response(kind, theta[i], phis, gs, weights.get("w_f"), factor)
        outputs.append(torch.stack(list(embed("w_z", y).values()), dim=1))
    return torch.stack(outputs).reshape(x.shape)


def norm(z, weights, statistics):
    """Batch norm by the batch's own statistics ("batch"), by stored ones ("stored"), or none."""
    if statistics is None:
        return z
    flat = z.transpose(0, 1).flatten(1)
    if statistics == "batch":
        mean = flat.mean(1)
        variance = ((flat - mean[:, None]) ** 2).mean(1)
    else:
        mean, variance = weights["norm.running_mean"], weights["norm.running_var"]
    standard = (z.movedim(1, -1) - mean) / (variance + 1e-5).sqrt()
    return (standard * weights["norm.weight"] + weights["norm.bias"]).movedim(-1, 1)


def assert_same_values_and_gradients(actual, expected, inputs):
    torch.testing.assert_close(actual, expected, rtol=1e-9, atol=1e-9)
    direction = torch.randn_like(expected)
    torch.testing.assert_close(
        torch.autograd.grad(actual, inputs, direction),
        torch.autograd.grad(expected, inputs, direction),
        rtol=1e-7,
        atol=1e-7,
    )
