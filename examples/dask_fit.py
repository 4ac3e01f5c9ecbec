"""Logistic regression on data that stays on the workers of a Dask cluster (extra `dask`).

Only the parameters go out at each step, and only a loss and its gradient come back. For a real
cluster, give `Client` its scheduler's address.
"""

import dask.array as da
import numpy as np
from dask.distributed import Client, LocalCluster

import graphc as gc
from graphc.chunks import map_rows, sum_rows


def logits(params, x):
    return x @ params["weight"] + params["bias"]


def loss(params, x, labels):
    """Written for all the rows at once: graphc finds what each chunk has to compute."""
    z = logits(params, x)
    return np.mean(np.logaddexp(0, z) - labels * z) + 1e-6 * np.sum(params["weight"] ** 2)


def main():
    truth = {"weight": np.array([1.5, -2.0, 0.5, 0.0]), "bias": 0.3}
    probability = map_rows(lambda params, x: gc.nn.sigmoid(logits(params, x)))

    rng = da.random.default_rng(0)
    x = rng.normal(size=(1_000_000, 4), chunks=(150_000, 4)).persist()  # the last chunk is shorter
    labels = (rng.random(len(x), chunks=150_000) < probability(truth, x)).persist()

    start = {"weight": np.zeros(4), "bias": 0.0}
    fit = gc.optim.minimize(sum_rows(loss), start, (x, labels), "trust-exact")
    accuracy = ((probability(fit.params, x) > 0.5) == labels).mean().compute()
    print(f"weight {fit.params['weight'].round(3)}, bias {fit.params['bias']:.3f}")
    print(f"{accuracy:.1%} of the labels are predicted")
    np.testing.assert_allclose(gc.ravel_tree(fit.params)[0], gc.ravel_tree(truth)[0], atol=0.02)


if __name__ == "__main__":
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": None}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster):
        main()
