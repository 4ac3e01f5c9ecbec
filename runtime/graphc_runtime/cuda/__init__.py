"""Running CUDA programs through PyCUDA, which is imported only when one is called."""
