"""Fixtures for every test: a cache of its own, the targets, and a GPU for those marked `cuda`."""

import functools
import gc
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import graphc
from gpu_simulator import activation
from gpu_simulator.toolkit import find_nvcc, quick_flags
from graphc.simplify import without_rolling

pytest.register_assert_rewrite("checks")

TESTS = Path(__file__).parent
CPU_TARGETS = ["numpy", "c"]

# For a child, so that this process loads no driver before the tests that fork have run.
CARD_NAME = """
from ctypes import CDLL, byref, c_int, create_string_buffer
cuda, card, name = CDLL("libcuda.so.1"), c_int(), create_string_buffer(256)
cuda.cuInit(0), cuda.cuDeviceGet(byref(card), 0), cuda.cuDeviceGetName(name, len(name), card)
print(name.value.decode())
"""

# A CUDA program takes seconds to build. These test the front end or the CPU, in hundreds of them.
WITHOUT_CUDA = ("api", "arrays", "derive", "runtime", "templates", "test_transforms.py")

# These test what a program means, not how it is lowered, so their code is built the quickest way.
MEANING_ONLY = (
    *(
        "api/",
        "arrays/",
        "derive/",
        "models/",
        "solvers/",
        "sparsity/",
        "symbolic/",
        "test_chunks",
        "control/test_loops.py",
    ),
    *("test_find_nan.py", "test_kinks.py", "test_nesting.py", "test_transforms.py"),
    "control/test_checkpoints.py",
    *(f"control/test_in_place.py::test_{name}" for name in ("curvatures", "batches")),
    "control/test_stencils.py::test_gradients",
    "ir/test_primitives.py::test_batched_",
    "linalg/test_every_function.py",
    "linalg/test_linalg.py::test_derivatives_",
    "special/test_functions.py::test_derivatives_",
    "special/test_tails.py",
)

# Single cases that take up to half a minute each. They count as marked `slow`.
LONGEST = (
    "::test_a_broadcast_reads_its_data_once_in_wide_accesses_and_does_not_spill[sm_80]",
    "control/test_checkpoints.py::test_more_segments_than_checkpoints[cuda]",
    "control/test_checkpoints.py::test_steps_are_computed_only_a_few_times",
    "control/test_rolling.py::test_on_every_target[numpy-leapfrog]",
    "control/test_rolling.py::test_random_loops[5]",
    "control/test_stencils.py::test_nan_that_is_discarded_stays_so[c-False]",
    "control/test_stencils.py::test_nan_that_is_discarded_stays_so[cuda-False]",
    "export/test_cuda.py::test_cmake_links_two_exports_into_a_c_program",
    "export/test_numbers.py::test_random_graphs[clang -O2 -march=native]",  # minutes
    "export/test_numbers.py::test_random_graphs[gcc -O2 -march=native]",
    "export/test_numbers.py::test_random_graphs[gcc -O2]",
    "export/test_numbers.py::test_random_graphs[gcc -O3]",
    "ir/test_primitives.py::test_batched_rows[cuda]",
    "ir/test_random_graphs.py::test_a_failure_shrinks_to_a_short_program",
    "ir/test_random_graphs.py::test_against_numpy[0]",
    "ir/test_random_graphs.py::test_against_numpy[1]",
    "ir/test_random_graphs.py::test_the_programs_reach_every_primitive",
    "linalg/test_every_function.py::test_compiled_derivatives_to_third_order[c-reverse-False]",
    "linalg/test_every_function.py::test_derivatives_to_third_order[expm-reverse]",
    "linalg/test_linalg.py::test_matrices_of_named_sizes[cuda]",
    "lower/test_costs.py::test_a_rolled_hessian_off_and_on_its_diagonals[cuda-13]",
    "lower/test_costs.py::test_a_rolled_hessian_off_and_on_its_diagonals[cuda-37]",
    "lower/test_numerics.py::test_a_large_product_whose_sum_is_shared_among_blocks",
    "lower/test_numerics.py::test_products_in_every_orientation[cuda-sides3-float32]",
    "lower/test_numerics.py::test_products_in_every_orientation[cuda-sides3-float64]",
    "lower/test_random_graphs.py::test_builds_for_avx512",
    "models/test_storage.py::test_every_flipped_bit_and_every_truncation[ours]",
    "runtime/test_memory.py::test_many_discarded_libraries",
    "runtime/test_warm_start.py::test_another_graphc_is_not_warm",
    "runtime/test_warm_start.py::test_only_the_same_graph_and_options_are_warm",
    "solvers/test_krylov.py::test_batch_and_its_gradient[cuda-gmres-matrix1]",
    "solvers/test_krylov.py::test_third_order[gmres-matrix1]",
    "solvers/test_odeint.py::test_batch_and_its_gradient[cuda-stiff]",
    "solvers/test_odeint.py::test_hessian_of_a_batch_in_a_shared_matrix",
    "solvers/test_odeint.py::test_memory_does_not_follow_the_steps",
    "solvers/test_odeint.py::test_shooting_with_a_root_in_the_rate",
    "solvers/test_odeint.py::test_third_order_in_the_start_the_rate_and_the_times",
    "solvers/test_roots.py::test_all_three_in_float32[cuda]",
    "solvers/test_roots.py::test_nested_and_in_a_loop",
    "sparsity/test_random_meshes.py::test_chains[seeds0]",
    "sparsity/test_random_programs.py::test_against_dense[27]",
    "special/test_functions.py::test_derivatives_keep_their_relative_accuracy[cuda]",
    "test_complex.py::test_both_sides_of_every_branch_cut[cuda]",
    "test_examples.py::test_example[burgers.py]",
    "test_examples.py::test_example[dask_fit.py]",
    "test_examples.py::test_example[kinetic_fit.py]",
    "test_examples.py::test_example[lagrangian.py]",
    "test_examples.py::test_example[neural_ode.py]",
    "test_examples.py::test_example[swing_up.py]",
    "test_examples.py::test_example[wave_inversion.py]",
)

# Families of cases that count as `slow` too. Each repeats, on one more target or to one more order,
# what other cases of every run check.
REPETITIONS = (
    "control/test_in_place.py::test_batches[",
    "control/test_in_place.py::test_curvatures[",
    "control/test_rolling.py::test_on_every_target[cuda",
    "derive/test_discarded_everywhere.py::test_a_spoilt_row[c-",
    "derive/test_rules.py::test_case[c-",
    "derive/test_rules.py::test_row[c-",
    "[generic64",  # vector maths, 64 bytes wide on any processor
)


@pytest.fixture(scope="session", autouse=True)
def temporary_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GRAPHC_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("GRAPHC_CUDA_POOL", "0")  # exact allocations, so that every overrun shows
        patch.setenv("GRAPHC_CHECK", "1")  # the checkers, after every pass
        patch.setenv("MPLBACKEND", "agg")
        yield


@pytest.fixture(autouse=True)
def quick_builds(request):
    name = f"{request.path.relative_to(TESTS).as_posix()}::{request.node.name}"
    with pytest.MonkeyPatch.context() as patch:
        if name.startswith(MEANING_ONLY) and not request.config.getoption("--optimise-everywhere"):
            load_bridge()
            patch.setenv("CC", f"{os.environ.get('CC') or 'cc'} -O0")
            if request.node.get_closest_marker("cuda") and activation.is_simulated():
                patch.setenv("NVCC_APPEND_FLAGS", quick_flags(), prepend=" ")
        yield


@pytest.fixture
def unrolled():
    """For tests of what becomes of steps that rolling leaves."""
    with without_rolling():
        yield


@functools.cache
def load_bridge():
    """The library that all programs share stays loaded, so it must have the usual flags."""
    graphc.jit(abs)(1.0)


@pytest.fixture
def target(request):
    """Every target in turn, as `pytest_generate_tests` lists them."""
    return request.param


@pytest.fixture(params=CPU_TARGETS)
def cpu_target(request):
    return request.param


@pytest.fixture(scope="session")
def simulator_variables():
    """Environment variables that put a child process on the simulator, even beside a real GPU."""
    return activation.simulator_variables()


def pytest_addoption(parser):
    parser.addoption("--require-cuda", action="store_true", help="fail CUDA tests that would skip")
    parser.addoption("--require-ipopt", action="store_true", help="likewise for IPOPT's tests")
    parser.addoption("--cuda-everywhere", action="store_true", help="ignore WITHOUT_CUDA")
    parser.addoption("--optimise-everywhere", action="store_true", help="ignore MEANING_ONLY")


def pytest_configure(config):
    config.addinivalue_line("markers", "cuda: needs nvcc; runs on a GPU, or else on the simulator")
    config.addinivalue_line("markers", "ipopt: needs cyipopt")
    config.addinivalue_line("markers", "slow: takes too long for every run; select it with -m slow")


def pytest_generate_tests(metafunc):
    test = metafunc.definition
    given = [mark.args[0] for mark in test.iter_markers("parametrize")]
    if "target" in metafunc.fixturenames and not re.search(r"\btarget\b", str(given)):
        cuda = [pytest.param("cuda", marks=pytest.mark.cuda)] if includes_cuda(test) else []
        metafunc.parametrize("target", CPU_TARGETS + cuda, indirect=True)


def includes_cuda(test):
    left_out = test.path.relative_to(TESTS).parts[0] in WITHOUT_CUDA
    return test.config.getoption("--cuda-everywhere") or not left_out


@functools.cache
def provide_gpu():
    """Gives the reason if it cannot, so that a failed build is not repeated for each test."""
    try:
        activation.provide_pycuda()
        if not activation.has_real_gpu():
            activation.activate_simulator()
    except RuntimeError as error:
        return str(error)
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """CUDA tests go last, so that the others can run while PyCUDA is being built."""
    for item in items:
        if item.nodeid.endswith(LONGEST) or any(x in item.nodeid for x in REPETITIONS):
            item.add_marker("slow")
    items.sort(key=lambda item: item.get_closest_marker("cuda") is not None)


def where_cuda_runs():
    if not find_nvcc():
        return "CUDA tests cannot run: there is no nvcc."
    if not activation.has_real_gpu():
        return "CUDA tests run on the simulator, not on a card."
    child = subprocess.run([sys.executable, "-IS", "-c", CARD_NAME], capture_output=True, text=True)
    return f"CUDA tests run on a card: {child.stdout.strip()}."


def pytest_collection_finish(session):
    """Under xdist only the workers know the tests, and only their standard error is shown."""
    is_first = getattr(session.config, "workerinput", {}).get("workerid", "gw0") == "gw0"
    if is_first and any(item.get_closest_marker("cuda") for item in session.items):
        print(f"\n{where_cuda_runs()}", file=sys.stderr, flush=True)
    gc.freeze()  # or each full collection would visit every module and test again
    gc.set_threshold(10_000)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        if not find_nvcc():
            pytest.skip("needs nvcc, on PATH or named by CUDACXX")
        if failure := provide_gpu():
            pytest.fail(failure, pytrace=False)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    for name in filter(item.get_closest_marker, ("cuda", "ipopt")):
        is_skipped = report.skipped and not hasattr(report, "wasxfail")
        if is_skipped and item.config.getoption(f"--require-{name}"):
            report.outcome = "failed"
            report.longrepr = f"--require-{name} forbids this skip. {report.longrepr[2]}"
    return report
