"""What the tests' child processes start from: a current context, and a way to launch a kernel."""

import atexit
import ctypes
import os
from pathlib import Path

import numpy as np
import pycuda.driver as cuda

__all__ = ["attempt", "context", "cuda", "kernel", "launch", "np", "x"]

cuda.init()
context = cuda.Device(0).retain_primary_context()
ctypes.pythonapi.Py_IncRef(ctypes.py_object(context))  # or PyCUDA would detach it
context.push()
atexit.register(context.pop)
x = np.arange(256, dtype=np.float32)


def kernel(name, image="correct"):
    image = Path(os.environ["IMAGES"], f"{image}.cubin").read_bytes()
    return cuda.module_from_buffer(image).get_function(name).prepare("PPq")


def launch(name, image="correct"):
    """Two blocks of 128 threads, with a float of shared memory each, from `x` to as many zeros."""
    source, result = cuda.to_device(x), cuda.to_device(0 * x)
    kernel(name, image).prepared_call((2, 1), (128, 1, 1), source, result, x.size, shared_size=512)
    return cuda.from_device_like(result, x)


def attempt(action):
    try:
        action()
    except cuda.Error as error:
        return str(error)
    return "no error"
