"""The GPU benchmark's order, its limits and its file of figures."""

import importlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parent.parent / "benchmarks"


@pytest.fixture
def module(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return importlib.import_module


def test_a_worker_is_kept_until_it_fails_and_is_then_replaced(module):
    workers = module("workers")
    worker = workers.Worker()
    try:
        for job, message in [
            ((60, int, "x"), "ValueError: invalid literal"),
            ((60, os._exit, 1), "crashed"),
            ((0.01, signal.pause), "out of time"),
        ]:
            first = worker.call(60, os.getpid)
            assert worker.call(60, os.getpid) == first
            with pytest.raises(workers.Failed, match=message):
                worker.call(*job)
            with pytest.raises(ProcessLookupError):
                os.kill(first, 0)
    finally:
        worker.close()


def test_the_slowest_compiler_waits_for_all_but_the_leading_workloads(module):
    gpu = module("gpu")
    order = gpu.in_order(list(gpu.SIZES), ["graphc", "torch.compile"])
    leading = {"broadcast_grad", "burgers", "element_hessians", "ensemble_fit"}
    assert {name for name, _ in order[:8]} == leading
    assert {library for _, library in order[8 : 4 + len(gpu.SIZES)]} == {"graphc"}


def test_a_ratio_takes_the_fastest_peer_that_is_right(module):
    figures = [("graphc", 2, True), ("jax", 8, True), ("jax", 6, True), ("torch", 1, False)]
    rows = [{"workload": "a", "library": x, "seconds": t, "agrees": ok} for x, t, ok in figures]
    rows += [{"workload": "b", "library": "graphc", "problem": "out of time"}]
    assert module("gpu").speedups(rows) == {"a": 3}


@pytest.mark.cuda
@pytest.mark.slow
def test_figures_reach_the_file_with_the_name_of_the_card(tmp_path):
    command = [sys.executable, BENCHMARKS / "gpu.py", "tiny_hessian", "--libraries", "graphc"]
    subprocess.run([*command, "--timeout", "300"], cwd=tmp_path, check=True)
    copy, row = map(json.loads, (tmp_path / "gpu.jsonl").read_text().splitlines())
    assert row["card"] and row["card"] == copy["card"]
    assert (row["workload"], row["agrees"], row["launches"]) == ("tiny_hessian", True, 1)
