"""The simulated driver refuses what a real one does, and obeys its switches."""

import signal

import pytest

pytestmark = pytest.mark.cuda


def test_the_host_cannot_read_device_memory(simulate):
    script = "import ctypes; y = cuda.to_device(x); ctypes.c_float.from_address(int(y)).value"
    simulate(script, status=-signal.SIGSEGV)


@pytest.mark.parametrize(
    ("pointer", "cause"), [("host.ctypes.data", "not device memory"), ("freed", "is freed")]
)
def test_a_bad_pointer_is_a_lasting_fault(simulate, pointer, cause):
    assert cause in simulate(f"""
        host = np.zeros(2**20)[2**19 :]  # megabytes from any memory that it could be an overrun of
        freed, vectors = int(cuda.to_device(x)), kernel("vectors")
        vectors.prepared_call((1, 1), (1, 1, 1), {pointer}, {pointer}, 4)
        print(attempt(lambda: cuda.mem_alloc(4)))
    """)


def test_limits_of_a_launch(simulate):
    simulate("""
        sums, y = kernel("sums"), cuda.to_device(x)
        source = cuda.to_device(x)
        def call(blocks=1, threads=128, **shared):
            shape = (blocks, 1), (threads, 1, 1)
            return attempt(lambda: sums.prepared_call(*shape, source, y, 0, **shared))
        assert "invalid argument" in call(blocks=0)
        assert "too many resources" in call(threads=256)
        assert "invalid argument" in call(shared_size=48 << 10)  # beside its static arrays
        sums.set_attribute(cuda.function_attribute.MAX_DYNAMIC_SHARED_SIZE_BYTES, 64 << 10)
        assert call(shared_size=64 << 10) == attempt(context.synchronize) == "no error"
        assert sums.num_regs > 0 and sums.shared_size_bytes > 0
        assert sums.max_threads_per_block == 128
    """)


def test_a_stream_runs_only_when_awaited(simulate):
    simulate("""
        NON_BLOCKING = 1
        stream, y = cuda.Stream(NON_BLOCKING), cuda.to_device(x)
        start = cuda.Event().record(stream)
        cuda.memset_d32_async(y, 0, x.size, stream)
        end = cuda.Event().record(stream)
        assert cuda.from_device_like(y, x).any()
        end.synchronize()
        assert not cuda.from_device_like(y, x).any() and end.time_since(start) >= 0
    """)


def test_memory_runs_out(simulate):
    script = """
        held = cuda.mem_alloc(600)
        assert cuda.mem_get_info() == (400, 1000)
        assert "out of memory" in attempt(lambda: cuda.mem_alloc(600))
        held.free()
        cuda.mem_alloc(1000)
    """
    simulate(script, MEMORY="1000")


def test_no_device(simulate):
    assert "no CUDA-capable device" in simulate("", status=1, DEVICES="0")


def test_memory_belongs_to_one_device(simulate):
    script = """
        import ctypes
        second = cuda.Device(1).retain_primary_context()
        second.push()
        y = cuda.to_device(x)
        second.pop()
        DEVICE_ORDINAL, owner = 9, ctypes.c_int()
        query = ctypes.CDLL("libcuda.so.1").cuPointerGetAttribute
        assert query(ctypes.byref(owner), DEVICE_ORDINAL, ctypes.c_uint64(int(y) + 8)) == 0
        assert owner.value == 1 and cuda.Device(1).multiprocessor_count == 5
        vectors = kernel("vectors")
        vectors.prepared_call((1, 1), (1, 1, 1), y, y, 4)
        print(attempt(context.synchronize))
    """
    assert "belongs to device 1" in simulate(script, DEVICES="2", MULTIPROCESSORS="5")


def test_a_forked_child_has_no_driver(simulate):
    assert "initialization error" in simulate("""
        import os
        if os.fork() == 0:
            print(attempt(lambda: cuda.mem_alloc(4)), flush=True)
            os._exit(0)
        os.wait()
    """)


def test_a_primary_context_cannot_be_detached_nor_a_stream_captured(simulate):
    simulate("""
        import ctypes
        driver, INVALID_CONTEXT, NOT_SUPPORTED = ctypes.CDLL("libcuda.so.1"), 201, 801
        assert driver.cuCtxDetach(ctypes.c_void_p(context.handle)) == INVALID_CONTEXT
        cuda.Device(0).make_context().detach()
        for stream in 1, (created := cuda.Stream()).handle:
            assert driver.cuStreamBeginCapture_v2(ctypes.c_void_p(stream), 0) == NOT_SUPPORTED
    """)


def test_a_graph_keeps_copies_of_its_parameters_and_only_its_edges_order_it(simulate):
    simulate("""
        import ctypes
        from graphc_runtime.cuda.driver import call, handle
        from graphc_runtime.cuda.graphs import _NodeParameters
        from child import Path, os
        image = Path(os.environ["IMAGES"], "correct.cubin").read_bytes()
        module = handle("cuModuleLoadData", image)
        function, words = handle("cuModuleGetFunction", module, b"vectors"), np.zeros(3, np.int64)
        pointers = words.ctypes.data + 8 * np.arange(3)
        shape = function, 2, 1, 1, 128, 1, 1, 0
        node = ctypes.byref(_NodeParameters(*shape, pointers.ctypes.data))
        once = launch("vectors")

        def run(edges):
            a, b, c = map(cuda.to_device, (x, 0 * x, 0 * x))
            graph, stream, none = handle("cuGraphCreate", 0), cuda.Stream(1), ctypes.c_size_t(0)
            words[:] = int(a), int(b), x.size
            first = handle("cuGraphAddKernelNode_v2", graph, None, none, node)
            words[:] = int(b), int(c), x.size
            edge = ctypes.byref(first), ctypes.c_size_t(edges)
            handle("cuGraphAddKernelNode_v2", graph, *edge, node)
            executable = handle("cuGraphInstantiateWithFlags", graph, none)
            call("cuGraphLaunch", executable, ctypes.c_void_p(stream.handle))
            call("cuGraphExecKernelNodeSetParams_v2", executable, first, node)  # too late to count
            call("cuGraphExecDestroy", executable)
            assert ctypes.CDLL("libcuda.so.1").cuGraphLaunch(executable, None) != 0
            stream.synchronize()
            assert np.array_equal(cuda.from_device_like(b, x), once)
            return cuda.from_device_like(c, x)

        assert not np.array_equal(run(edges=0), run(edges=1))
    """)
