"""Convolutions and filters, with the names and meanings of `scipy.signal`."""

from graphc.signal.convolution import convolve, convolve2d, correlate, correlate2d, fftconvolve
from graphc.signal.filters import filtfilt, lfilter, lfilter_zi

# fmt: off
__all__ = [
    "convolve", "convolve2d", "correlate", "correlate2d", "fftconvolve", "filtfilt", "lfilter",
    "lfilter_zi",
]
# fmt: on
