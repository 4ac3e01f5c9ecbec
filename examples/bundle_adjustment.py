"""Find where some cameras stood and what they saw, from noisy pictures: bundle adjustment.

Each sighting depends on one camera and one point. `least_squares` finds that by itself.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np

import graphc as gc

CAMERAS, VIEWS, FOCUS, NOISE = 12, 4, 500.0, 0.5  # views of each point; the last two in pixels


def pixel(turn, place, point):
    """`turn` is the axis of a rotation times the tangent of half its angle."""
    ray = point - place
    ray += 2 * np.cross(turn, np.cross(turn, ray) + ray) / (1 + np.sum(turn**2, -1, keepdims=True))
    return FOCUS * ray[:, :2] / ray[:, 2:]


def pixels(scene, cameras, points):
    return pixel(scene["turns"][cameras], scene["places"][cameras], scene["cloud"][points])


def knot(count):
    """An arc of cameras that look at a trefoil."""
    t, a = np.linspace(0, 2 * np.pi, count), np.linspace(-1, 1, CAMERAS)
    cloud = np.stack([np.sin(t) + 2 * np.sin(2 * t), np.cos(t) - 2 * np.cos(2 * t), np.sin(3 * t)])
    places = 10 * np.stack([np.sin(a), 0 * a, -np.cos(a)], 1)
    return {"turns": np.outer(np.tan(a / 2), [0, 1, 0]), "places": places, "cloud": cloud.T}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=2000)
    count, rng = parser.parse_args().points, np.random.default_rng(0)
    truth, points = knot(count), np.repeat(np.arange(count), VIEWS)
    cameras = rng.random((count, CAMERAS)).argsort(1)[:, :VIEWS].ravel()
    seen = pixels(truth, cameras, points) + rng.normal(0, NOISE, (len(points), 2))

    def misses(scene):
        """Two surveyed cameras fix the scene's position and scale."""
        surveyed = [1e3 * (scene[key] - truth[key])[[0, -1]] for key in ("turns", "places")]
        return pixels(scene, cameras, points) - seen, surveyed

    spread = {"turns": 0.02, "places": 0.3, "cloud": 0.3}
    guess = {key: rng.normal(x, spread[key]) for key, x in truth.items()}
    fit = gc.optim.least_squares(misses, guess)
    error = np.std(fit.params["cloud"] - truth["cloud"])
    print(f"{fit.status} in {fit.steps} steps; points are off by {error:.3f}, from 0.3")
    figure, panels = plt.subplots(1, 2, figsize=(9, 4.5), layout="constrained")
    for panel, title, scene in zip(panels, ["Guess", "Fit"], [guess, fit.params], strict=True):
        panel.scatter(*scene["cloud"].T[:2], c=scene["cloud"][:, 2], s=4)
        panel.set(aspect="equal", title=title)
    figure.savefig("bundle_adjustment.png")
    assert fit.status == "converged" and error < 0.03


if __name__ == "__main__":
    main()
