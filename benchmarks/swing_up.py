#!/usr/bin/env python3
"""A cart-pole's swing-up by IPOPT, on graphc's derivatives and on CasADi's.

Each way runs in a new process with an empty cache, and is timed from that process's start. CasADi
has its own build of IPOPT, and is tried on scalar graphs, on a mapped function, and compiled.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time

import numpy as np

WAYS = ["graphc", "casadi_expanded", "casadi_mapped", "casadi_compiled"]
UP, DURATION = np.array([1, np.pi, 0, 0, 0]), 2.0


def problem(nodes):
    """A row has a node's state and its push. The start, the bounds, and each push's weight."""
    start, upper = (
        np.linspace(0 * UP, UP, nodes),
        np.tile([2, np.inf, np.inf, np.inf, 20], (nodes, 1)),
    )
    lower, weights = -upper, np.full(nodes, DURATION / (nodes - 1))
    lower[[0, -1], :4] = upper[[0, -1], :4] = start[[0, -1], :4]
    weights[[0, -1]] /= 2
    return start, lower, upper, weights


def by_graphc(nodes):
    import graphc as gc
    from control import defect

    def defects(z):
        return gc.vmap(lambda p: defect(np, p, weights[1]))(np.hstack([z[:-1], z[1:]]))

    start, lower, upper, weights = problem(nodes)
    options = {"constraints": [gc.optim.Constraint(defects, 0, 0)], "lower": lower, "upper": upper}
    fit = gc.optim.minimize(lambda z: weights @ z[:, 4] ** 2, start, method="ipopt", **options)
    return fit.loss, fit.steps, fit.status


def by_casadi(nodes, way):
    from types import SimpleNamespace

    import casadi as ca

    from control import defect

    start, lower, upper, weights = problem(nodes)
    scalars = SimpleNamespace(sin=ca.sin, cos=ca.cos, stack=lambda parts: ca.vertcat(*parts))
    pair, z = ca.SX.sym("p", 10), ca.MX.sym("z", 5, nodes)
    one = ca.Function("one", [pair], [defect(scalars, pair, weights[1])], {"cse": True})
    defects = ca.vec(one.map(nodes - 1)(ca.vertcat(z[:, :-1], z[:, 1:])))
    options = {"print_time": False, "ipopt": {"print_level": 0, "sb": "yes"}}
    options |= {"expand": way == "casadi_expanded", "jit": way == "casadi_compiled"}
    options |= {"compiler": "shell", "jit_options": {"flags": ["-O1"]}}
    whole = {"x": ca.vec(z), "f": z[4, :] ** 2 @ weights, "g": defects}
    solver = ca.nlpsol("solver", "ipopt", whole, options)
    found = solver(x0=start.ravel(), lbx=lower.ravel(), ubx=upper.ravel(), lbg=0, ubg=0)
    return float(found["f"]), solver.stats()["iter_count"], solver.stats()["return_status"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nodes", type=int, nargs="*", default=[100, 1000, 10_000])
    parser.add_argument("--way", choices=WAYS, help="run only this one, here")
    options = parser.parse_args()
    for nodes in options.nodes:
        if way := options.way:
            found = by_graphc(nodes) if way == "graphc" else by_casadi(nodes, way)
            print("cost {:.6f} after {} steps, {}".format(*found), end="")
            continue
        for way in WAYS:
            with tempfile.TemporaryDirectory() as folder:
                command = [sys.executable, os.path.abspath(__file__), str(nodes), "--way", way]
                env, start = os.environ | {"GRAPHC_CACHE_DIR": folder}, time.perf_counter()
                text = subprocess.check_output(command, cwd=folder, env=env, text=True)
                print(f"{nodes:6} nodes  {way:16} {time.perf_counter() - start:5.1f} s  {text}")


if __name__ == "__main__":
    main()
