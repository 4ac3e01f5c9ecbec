"""Discrete Fourier transforms, with the names and meanings of `numpy.fft`."""
