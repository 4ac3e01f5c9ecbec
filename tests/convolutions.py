"""Convolutions and pools as people write them in NumPy, from shifted slices."""

import functools

import numpy as np


def taps_of(x, window, stride, padding, dilation=1, filler=0):
    """For each tap of the window, the slice of the padded array that it meets."""
    rank, widths, cuts = len(window), [], []
    strides, dilations = (np.broadcast_to(value, rank).tolist() for value in (stride, dilation))
    for size, taps, step, gap in zip(x.shape[1:], window, strides, dilations, strict=False):
        span = (taps - 1) * gap + 1
        total = max(0, (-(-size // step) - 1) * step + span - size)
        same = total // 2, total - total // 2
        widths.append({"same": same, "valid": (0, 0)}.get(padding, (padding, padding)))
        last = size + sum(widths[-1]) - span
        cuts.append([slice(j * gap, j * gap + last + 1, step) for j in range(taps)])
    x = np.pad(x, [(0, 0), *widths, (0, 0)], constant_values=filler)
    return {
        at: x[:, *(cut[j] for cut, j in zip(cuts, at, strict=True))] for at in np.ndindex(*window)
    }


def shifted(x, weight, stride=1, padding="same", dilation=1):
    taps = taps_of(x, weight.shape[:-2], stride, padding, dilation)
    return sum(part @ weight[at] for at, part in taps.items())


def max_pool(x, window, stride, padding):
    return functools.reduce(np.maximum, taps_of(x, window, stride, padding, 1, -np.inf).values())


def avg_pool(x, window, stride, padding):
    return sum(taps := taps_of(x, window, stride, padding).values()) / len(taps)
