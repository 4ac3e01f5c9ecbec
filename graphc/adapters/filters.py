"""More of `scipy.signal`, written with `gc.fft` and `gc.signal`. SciPy designs the filters."""

from typing import Any

import numpy as np
import scipy.signal

import graphc as gc
from graphc import fft, signal
from graphc_runtime.errors import ShapeError, UnsupportedError

# fmt: off
__all__ = [
    "detrend", "freqz", "hilbert", "oaconvolve", "periodogram", "resample", "savgol_filter",
    "sosfilt", "sosfiltfilt", "spectrogram", "welch",
]
# fmt: on

oaconvolve = signal.fftconvolve


def _last(x: Any, axis: int) -> Any:
    """Floats, with the axis of time at the end."""
    x = gc.asarray(x)
    return gc.moveaxis(gc.asarray(x, gc.result_type(x, 1.0)), axis, -1)


def hilbert(x: Any, N: Any = None, axis: int = -1) -> Any:
    """The analytic signal, which has twice the positive frequencies and none of the negative."""
    x = _last(x, axis)
    count = x.shape[-1] if N is None else N
    gain = np.ones(count // 2 + 1, x.dtype)
    gain[1 : (count + 1) // 2] = 2
    return gc.moveaxis(fft.ifft(fft.rfft(x, count) * gain, count), -1, axis)


def detrend(data: Any, axis: int = -1, type: str = "linear") -> Any:
    if type not in ("linear", "l", "constant", "c"):
        raise UnsupportedError(f"detrend: expected 'linear' or 'constant', got {type!r}.")
    x = _last(data, axis)
    x, count = x - x.mean(-1, keepdims=True), x.shape[-1]
    if type[0] == "l" and count > 1:
        times = (np.arange(count) - (count - 1) / 2).astype(x.real.dtype)
        x = x - times * (x @ times / (times @ times))[..., None]
    return gc.moveaxis(x, -1, axis)


def resample(x: Any, num: int, axis: int = 0) -> Any:
    """The spectrum is cut or padded. Its highest term, if unpaired, stands for both signs."""
    x = _last(x, axis)
    count, kept = x.shape[-1], min(num, x.shape[-1])
    gain = np.full(kept // 2 + 1, num / count, x.real.dtype)
    gain[-1] *= 1 if kept % 2 or num == count else 2 if num < count else 0.5
    parts = (x.real, x.imag) if x.dtype.kind == "c" else (x,)
    real, *imag = (fft.irfft(fft.rfft(part)[..., : len(gain)] * gain, num) for part in parts)
    return gc.moveaxis(real + 1j * imag[0] if imag else real, -1, axis)


def sosfilt(sos: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    states = []
    for k, section in enumerate(gc.atleast_2d(sos)):
        x = signal.lfilter(section[:3], section[3:], x, axis, None if zi is None else zi[k])
        if zi is not None:
            x, state = x
            states.append(state)
    return x if zi is None else (x, gc.stack(states))


def sosfiltfilt(sos: Any, x: Any, axis: int = -1, padlen: Any = None) -> Any:
    """Forward and backward, each from rest at its first value, over an odd extension."""
    x, rest = _last(x, axis), scipy.signal.sosfilt_zi(sos)
    if padlen is None:
        padlen = 3 * (2 * len(sos) + 1 - min(np.sum(np.asarray(sos)[:, [2, 5]] == 0, 0)))
    if x.shape[-1] <= padlen:
        raise ShapeError(f"sosfiltfilt: expected more than {padlen} samples, got {x!r}.")
    before, after = x[..., padlen:0:-1], x[..., -2 : -padlen - 2 : -1]
    y = gc.concatenate([2 * x[..., :1] - before, x, 2 * x[..., -1:] - after], -1)
    for _ in range(2):
        y = sosfilt(sos, y, zi=[state * y[..., :1] for state in rest])[0][..., ::-1]
    return gc.moveaxis(y[..., padlen : y.shape[-1] - padlen], -1, axis)


def freqz(b: Any, a: Any = 1, worN: Any = 512, whole: bool = False, fs: Any = 2 * np.pi) -> Any:
    """The frequencies, and the filter's response at each."""
    b, a, count = gc.atleast_1d(b), gc.atleast_1d(a), 512 if worN is None else worN
    if b.ndim != 1 or a.ndim != 1:
        raise ShapeError(f"freqz: expected two vectors of coefficients, got {b!r} and {a!r}.")
    is_count = isinstance(count, int | np.integer)
    w = np.arange(count) / count * fs / (1 if whole else 2) if is_count else gc.atleast_1d(count)
    delay = gc.exp(-2j * np.pi / fs * w)
    return w, gc.polyval(b[::-1], delay) / gc.polyval(a[::-1], delay)


def savgol_filter(
    x: Any, window_length: int, polyorder: int, deriv: int = 0, delta: float = 1.0, axis: int = -1
) -> Any:
    """Row `i` of `weights` gives the fit at place `i` of a window. The middle one slides."""
    x, half = _last(x, axis), window_length // 2
    if window_length % 2 == 0 or x.shape[-1] < window_length:
        raise ShapeError(
            f"savgol_filter: expected an odd window that fits {x!r}, got {window_length}."
        )
    units = np.eye(window_length, dtype=x.dtype)
    weights = scipy.signal.savgol_filter(units, window_length, polyorder, deriv, delta, axis=0)
    windows = np.lib.stride_tricks.sliding_window_view(x, window_length, -1)
    first, last = windows[..., 0, :] @ weights[:half].T, windows[..., -1, :] @ weights[half + 1 :].T
    return gc.moveaxis(gc.concatenate([first, windows @ weights[half], last], -1), -1, axis)


_detrended = detrend


def spectrogram(
    x: Any, fs: Any = 1.0, window: Any = ("tukey_periodic", 0.25), nperseg: Any = None,
    noverlap: Any = None, nfft: Any = None, detrend: Any = "constant",
    return_onesided: bool = True, scaling: str = "density", axis: int = -1, *, share: int = 8,
) -> Any:  # fmt: skip
    """The frequencies, the times, and the power of each tapered segment, along a new last axis.

    Unless `noverlap` is given, segments overlap by one part in `share`.
    """
    x = _last(x, axis)
    if isinstance(window, str | tuple):
        window = scipy.signal.get_window(window, min(nperseg or 256, x.shape[-1]))
    taper, length = gc.asarray(window, x.real.dtype), len(window)
    step, nfft = length - (length // share if noverlap is None else noverlap), nfft or length
    if not (step > 0 and length <= min(nfft, x.shape[-1])) or scaling not in (
        "density",
        "spectrum",
    ):
        raise ShapeError(
            f"welch, spectrogram: the window, noverlap, nfft and scaling do not fit {x!r}."
        )
    starts = np.arange(0, x.shape[-1] - length + 1, step)
    segments = x[..., starts[:, None] + np.arange(length)]
    if detrend:
        segments = detrend(segments) if callable(detrend) else _detrended(segments, type=detrend)
    is_half = return_onesided and x.dtype.kind != "c"
    spectra = (fft.rfft if is_half else fft.fft)(segments * taper, nfft)
    gain = np.ones(spectra.shape[-1], taper.dtype)
    gain[1 : (nfft + 1) // 2] = 1 + is_half
    scale = fs * gc.sum(taper**2) if scaling == "density" else gc.sum(taper) ** 2
    power = gc.moveaxis((spectra.real**2 + spectra.imag**2) * gain / scale, -1, axis % x.ndim)
    frequencies = (np.fft.rfftfreq if is_half else np.fft.fftfreq)(nfft) * fs
    return frequencies, (starts + length / 2) / fs, power


def welch(
    x: Any, fs: Any = 1.0, window: Any = "hann", nperseg: Any = None, noverlap: Any = None,
    nfft: Any = None, detrend: Any = "constant", return_onesided: bool = True,
    scaling: str = "density", axis: int = -1,
) -> Any:  # fmt: skip
    options = fs, window, nperseg, noverlap, nfft, detrend, return_onesided, scaling, axis
    frequencies, _, power = spectrogram(x, *options, share=2)
    return frequencies, power.mean(-1)


def periodogram(
    x: Any, fs: Any = 1.0, window: Any = "boxcar", nfft: Any = None, detrend: Any = "constant",
    return_onesided: bool = True, scaling: str = "density", axis: int = -1,
) -> Any:  # fmt: skip
    x = gc.moveaxis(_last(x, axis)[..., :nfft], -1, axis)
    options = nfft, detrend, return_onesided, scaling, axis
    return welch(x, fs, "boxcar" if window is None else window, x.shape[axis], 0, *options)
