"""The moves that random programs are made of, and the strategy that draws a program.

A move takes the writer and a value, and gives the text of the next value. Values stay of order one
and inside each function's domain, so that results can be compared near the rounding of their dtype.
"""

import math
import re

from hypothesis import strategies

from random_graphs.programs import ROWS, WIDTHS, Writer, actual
from random_graphs.updates import updates

# In these, u is from -1 to 1.
SMOOTH = """tanh(x) sin(x) sigmoid(x) softplus(x) log_sigmoid(x) square(x) negative(x) cos(x)
    reciprocal(2+x*x) sqrt(1+x*x) exp(-x*x)"""
UNARY = """arctan(x) arcsinh(x) exp2(u) expm1(u) log(2+u) log2(2+u) log10(2+u) log1p(x*x) tan(u)
    arcsin(u/2) arccos(u/2) arctanh(u/2) arccosh(3+u) sinh(u) cosh(u) cbrt(u-2) sinc(x) erf(x)
    erfc(x) ndtr(x) log_ndtr(3*u-2) gammaln(2+u) digamma(2+u) gamma(2+u) logit(0.5+u/3) entr(2+u)
    power(u,3) power(2+u,-3) power(2+u,1.5) power(2,u) abs(x) relu(x) sign(x) floor(3*x) ceil(3*x)
    trunc(3*x) rint(3*x) clip(x,-0.3,0.4) square(abs(x))
    multiply(x,(3*u).astype('i1')<<6>>5)"""
ARITHMETIC = ["x + y", "x * y", "x - y", "x * y + x", "x / (2 + y * y)"]
BINARY = """maximum(x,y) minimum(x,y) hypot(x,1+y*y) arctan2(x,1+y*y) power(2+u,xp.sin(y))
    logaddexp(x,y) copysign(x,y) remainder(3*x,1+y*y) fmod(3*x,1+y*y) floor_divide(3*x,1+y*y)
    xlogy(x,1+y*y) betaln(2+u,1+y*y) ruled(x,y)"""
ON_INTEGERS = """x+y x-y x*y x//y x%y x&y x|y x^y ~x -x abs(x) x**2 xp.maximum(x,y) xp.minimum(x,y)
    xp.fmod(x,y) xp.sign(x) x<<(y&3) x>>(y&3)
    (x.astype('u1')*y.astype('i1')).astype('u8').astype(x.dtype)"""
ON_FLAGS = ["x & y", "x | y", "x ^ y", "~x", "x == y"]
MOST_MOVES, MOST_BODIES = 9, 3
LONGEST_LOOP = 70  # runs of a body, which NumPy takes one at a time


def _filled(text, x, y=None):
    names = {"x": str(x), "y": str(y), "u": f"xp.sin({x})"}
    return re.sub(r"\b[xyu]\b", lambda found: names[found[0]], text)


def _real(w, x):
    """`x` as floats. Integers may be large, so they are wrapped."""
    if x.dtype.kind == "f":
        return x
    return w.let(f"({x}{' % 3' * (x.dtype.kind == 'i')}).astype(xp.{w.dtype})")


def _like(w, x, dtype=None, **options):
    """An input that broadcasts against `x`."""
    shape = [1 if w.sometimes(3) else size for size in x.shape]
    return w.input(shape[w.sometimes(4) :], dtype, **options)


def _partner(w, x):
    """Something of the same kind that broadcasts against `x`: an earlier value, or an input."""
    fitting = [y for y in w.pool if y.shape == x.shape[x.ndim - y.ndim :] and y is not x]
    fitting = [y for y in fitting if y.dtype.kind == x.dtype.kind]
    if fitting and not w.sometimes(3):
        return w.choose(fitting)
    if x.dtype.kind == "i":
        return _like(w, x, below=9)
    return _like(w, x, "bool" if x.dtype.kind == "b" else None)


def _mean(x):
    return f"xp.sum({x}) / {max(1, x.size)}"


def _before(axis):
    return ":, " * axis


def smooth(w, x):
    return _filled("xp." + w.choose(SMOOTH.split()), _real(w, x))


def unary(w, x):
    return _filled("xp." + w.choose(UNARY.split()), _real(w, x))


def arithmetic(w, x):
    texts = {"f": ARITHMETIC, "i": ON_INTEGERS.split(), "b": ON_FLAGS}[x.dtype.kind]
    text = w.choose(texts)
    return _filled(text, x, _partner(w, x) if "y" in text else None)


def binary(w, x):
    x = _real(w, x)
    return _filled("xp." + w.choose(BINARY.split()), x, _partner(w, x))


def cast(w, x):
    dtype = w.choose(["float64", "float32", "int32", "int64", "bool_"])
    if x.dtype.kind == "f" and dtype.startswith("int"):
        return f"(9 * xp.sin({x})).astype(xp.{dtype})"
    return f"{_real(w, x) if dtype.startswith('float') else x}.astype(xp.{dtype})"


def compare(w, x):
    flags = f"{x} {w.choose(['<', '>=', '==', '!=', '<=', '>'])} {_partner(w, x)}"
    return w.choose([f"xp.where({flags}, {x}, {_partner(w, x)})", flags, f"{x} * ({flags})"])


def select(w, x):
    other = w.choose(["0", "0.5"]) if x.dtype.kind == "f" and w.sometimes() else _partner(w, x)
    return f"xp.where({_like(w, x, 'bool')}, {x}, {other})"


def discard(w, x):
    """A mask that is known only at run time hides NaN, of the data or of a function."""
    x, kind = _real(w, x), w.number(4)
    if kind == 0:
        return f"xp.where({x} > 0.2, xp.{w.choose(['sqrt', 'log'])}({x}), {_partner(w, x)})"
    if kind == 1:
        return f"xp.sqrt(xp.where({x} > 0.2, {x}, 0))"
    if kind == 2 or x.ndim < 2 or not w.fits(x.size * 8):
        data = _like(w, x, has_gaps=True)
        return f"xp.where(xp.isnan({data}), 0, {smooth(w, w.let(f'{x} * {data}'))})"
    data = w.input((*x.shape[:-1], 1), has_gaps=True)
    return f"xp.where(xp.isnan({data}), 0, {_layer(w, w.let(f'{x} + {data}'))})"


def stop(w, x):
    return None if w.depth else f"xp.stop_gradient({x}) * {x}"


def _weight(w, x, dtype=None):
    rows = max(x.lengths[-1], math.prod(x.lengths[:-1]))
    return w.input((x.shape[-1], w.length([*WIDTHS, 200], rows)), dtype)


def _layer(w, x):
    return f"xp.tanh({x} @ {_weight(w, x)} / {max(1, x.lengths[-1]) ** 0.5:.1f})"


def layer(w, x):
    if x.ndim == 2 and w.sometimes(4):
        weight = w.input((w.length(beside=max(x.lengths)), x.shape[0]))
        return f"xp.tanh({weight} @ {_real(w, x)} / {max(1, x.lengths[0]) ** 0.5:.1f})"
    return _layer(w, _real(w, x)) if x.ndim else None


def convolve(w, x):
    """Along all axes but the last, which holds the channels."""
    if not x.size or not 0 < x.ndim < 4 or not all(isinstance(size, int) for size in x.shape):
        return None
    x = _real(w, x)
    if x.ndim == 1:
        taps, mode = w.choose([1, 2, 3, 17, 40]), w.choose(["full", "same", "valid"])
        return (
            f"xp.convolve({x}, {w.input((taps,))}, '{mode}') / {taps}"
            if w.fits(x.size * taps)
            else None
        )
    taps, stride = [w.choose([1, 2, 3]) for _ in x.shape[1:]], w.choose([1, 1, 2, 3])
    dilation, channels = w.choose([1, 1, 2]), w.choose([1, 3, 8, 20])
    if not w.fits(math.prod(size + 4 for size in x.shape) * math.prod(taps) * channels // 8):
        return None
    if w.sometimes(4):
        return f"xp.{w.choose(['max', 'avg'])}_pool({x}[None], {taps}, {stride}, 'same')[0]"
    weight, name = w.input((*taps, x.shape[-1], channels)), w.choose(["conv", "shifted"])
    return f"xp.{name}({x}[None], {weight}, {stride}, 'same', {dilation})[0] / {x.shape[-1] + 4}"


def contract(w, x):
    if not x.ndim:
        return None
    labels, axis = "abcd"[: x.ndim], w.axis(x)
    if w.sometimes() and w.fits(x.size * x.lengths[axis]) and w.fits(x.lengths[axis] ** 2):
        y, other, kept = x, labels.replace(labels[axis], "z"), labels[axis] + "z"
    else:
        axes = [a for a in range(x.ndim) if a == axis or w.sometimes()]
        shape = [*(x.shape[a] for a in axes), w.length(beside=_bulk(x))]
        y = w.input(shape, x.dtype, below=9 * (x.dtype.kind == "i"))
        other, kept = "".join(labels[a] for a in axes) + "z", labels.replace(labels[axis], "") + "z"
    terms = math.prod(n for a, n in zip(labels, x.lengths, strict=True) if a not in kept)
    scale = f" / {max(1, terms)}" * (x.dtype.kind == "f")
    return f"xp.einsum('{labels},{other}->{kept[:: w.choose([1, -1])]}', {x}, {y}){scale}"


def _bulk(x):
    """Its size, if its empty axes were reduced away."""
    return math.prod(max(1, length) for length in x.lengths)


def reduce(w, x):
    if not x.ndim:
        return None
    axes = tuple(sorted({w.axis(x), w.axis(x)}))
    count, is_kept = math.prod(x.lengths[axis] for axis in axes), w.sometimes()
    texts = ["sum(x", "any(x > 0", "all(x > 0", *["max(x", "min(x"] * bool(count)]
    if x.dtype.kind == "f":
        share = f"x / {max(1, count)}"
        texts[:1] = [f"sum({share}"] * 4 + [f"prod(1 + xp.sin(x) / {2 * max(1, count)}"]
        texts += [f"linalg.vector_norm({share}", *["mean(x", "var(x", "logsumexp(x"] * bool(count)]
    else:
        texts += ["prod(x"]
    total = f"xp.{_filled(w.choose(texts), x)}, axis={axes}, keepdims={is_kept})"
    return f"{x} {'-' if x.dtype.kind == 'f' else '*'} {total}" if is_kept else total


def fourier(w, x):
    if not x.ndim or not x.size:
        return None
    x, axis = _real(w, x), w.axis(x)
    n = w.choose([x.lengths[axis]] * 3 + [1, 6, 7])
    if not w.fits(n * x.size // x.lengths[axis]):
        return None
    how = f"{n}, {axis}, 'ortho'"
    texts = [
        f"xp.fft.fft({x}, {how}).imag",
        f"xp.fft.ifft({x} + 1j * xp.cos({x}), {how}).real",
        f"xp.fft.rfft({x}, {how}).real",
        f"xp.fft.irfft(xp.fft.rfft({x}, {how}) * (1 + 0.5j), {how})",
    ]
    return w.choose(texts)


def along(w, x):
    """Recurrences, sorting and the like."""
    if not x.ndim:
        return None
    axis = w.axis(x)
    length = x.lengths[axis]
    texts = ["cumsum(x", "sort(x", "argsort(x", *["argmax(x", "argmin(x"] * bool(length)]
    if x.dtype.kind == "f":
        texts[0] = f"cumsum(x / {max(1, length)}"
        texts += [texts[0], f"cumprod(1 + xp.sin(x) / {2 * max(1, length)}"]
        texts += ["softmax(x", "log_softmax(x"] * bool(x.size)
    return f"xp.{_filled(w.choose(texts), x)}, axis={axis})"


def _key(w, x, axis):
    """A basic index. On a named axis its bounds must lie inside."""
    keys = ["::-1", "::2", "None"]
    if x.lengths[axis] >= 2 or isinstance(x.shape[axis], int):
        keys += ["1:", ":-1", "1::2", ":2", "-2:", "-2::-3", "1:1"]
    return _before(axis) + w.choose(keys + ["0", "-1"] * bool(x.lengths[axis]))


def window(w, x):
    if not x.ndim:
        return None
    axis = w.axis(x)
    if x.lengths[axis] and w.sometimes(4):
        return f"{x}[{_before(axis)}1:] * {x}[{_before(axis)}:-1]"
    return f"{x}[{_key(w, x, axis)}]"


def join(w, x):
    other = w.choose([y for y in w.pool if y.shape == x.shape])
    if not x.ndim or w.sometimes():
        return f"xp.stack([{x}, {other}], {w.number(x.ndim + 1)})"
    axis = w.axis(x)
    return f"xp.concatenate([{other}[{_before(axis)}::{w.choose([1, -1, 2])}], {x}], {axis})"


def pad(w, x):
    if not x.ndim or not w.fits(_bulk(x)):
        return None
    axis = w.axis(x)
    widths = [(w.number(3), w.number(3)) if a == axis else (0, 0) for a in range(x.ndim)]
    texts = [f"xp.pad({x}, {widths})"]
    if x.lengths[axis] > 2:
        texts += [f"xp.pad({x}, {widths}, '{mode}')" for mode in ("edge", "wrap", "reflect")]
        texts += [f"xp.roll({x}, {w.choose([1, -2])}, {axis})"]
    return w.choose(texts)


def rearrange(w, x):
    texts = [f"xp.expand_dims({x}, {w.number(x.ndim + 1)})", f"{x}.reshape({x}.size)"]
    if x.ndim > 1:
        texts += [f"{x}.T", f"xp.moveaxis({x}, {w.axis(x)}, {w.axis(x)})"] * 2
        texts += [f"{x}.reshape({x}.shape[::-1])", f"xp.tril({x}, {w.choose([0, 1, -1])})"]
        texts += [f"{x}.reshape({x}.shape[0] * {x}.shape[1], *{x}.shape[2:])"]
    if all(isinstance(size, int) for size in x.shape):
        texts += [f"xp.squeeze({x})", *[f"xp.diagonal({x})"] * (x.ndim > 1)]
    return w.choose(texts)


def spread(w, x):
    place = w.number(x.ndim + 1)
    if w.sometimes():
        shape = f"(*{x}.shape[:{place}], {w.choose([2, 3, 1, 17])}, *{x}.shape[{place}:])"
        return f"xp.broadcast_to(xp.expand_dims({x}, {place}), {shape})"
    if x.ndim and w.fits(x.size * x.lengths[0]) and w.sometimes():
        return f"{x}[:, None] * {x}[None]"
    return f"{x}[..., None] * {w.input([w.length(beside=_bulk(x))])}"


def ramp(w, x):
    if not x.ndim:
        return None
    x = _real(w, x)
    return f"{x} + xp.arange({x}.shape[-1]).astype({x}.dtype) / ({x}.shape[-1] + 1)"


def _indices(w, x, axis):
    """Into an axis: given at run time, computed or constant. They may repeat."""
    length, beside = x.lengths[axis], _bulk(x) // x.lengths[axis]
    if isinstance(x.shape[axis], int) and w.sometimes(4):
        return w.let(f"xp.array({[w.number(length) - w.number(2) for _ in range(3)]})")
    shape = [w.length(w.choose([WIDTHS, ROWS]), 2 * beside), 2][: w.choose([1, 0, 1, 2])]
    indices = w.input(shape, below=length)
    return w.let(f"{indices} * 3 % {x}.shape[{axis}]") if w.sometimes(4) else indices


def gather(w, x):
    if not x.ndim or not x.lengths[axis := w.axis(x)]:
        return None
    if w.sometimes(3):
        order = w.input(x.shape, below=x.lengths[axis])
        return f"xp.take_along_axis({x}, {order}, {axis})"
    if x.ndim > 1 and axis == 1 and w.sometimes():
        return f"{x}[xp.arange({x}.shape[0]), {w.input(x.shape[:1], below=x.lengths[1])}]"
    return f"{x}[{_before(axis)}{_indices(w, x, axis)}]"


def scatter(w, x):
    if not x.ndim or x.dtype.kind == "b" or not w.fits(_bulk(x)):
        return None
    bins = w.length(beside=_bulk(x) // max(1, x.lengths[0]))
    if not actual(bins):
        return None
    start = w.input((bins, *x.shape[1:]), x.dtype, below=9 * (x.dtype.kind == "i"))
    scale = f" / {1 + x.lengths[0] // actual(bins)}" * (x.dtype.kind == "f")
    return f"xp.add_at({start}, {w.input(x.shape[:1], below=actual(bins))}, {x}{scale})"


def assign(w, x):
    if not x.ndim:
        return None
    copy = w.let(f"xp.array({x})")
    for _ in range(w.choose([1, 1, 2, 3])):
        axis, kind = w.axis(x), w.number(4)
        if kind == 3:
            w.run(f"{copy}[{w.input(x.shape, 'bool')}] = 1")
            continue
        is_gathered = kind == 2 and x.lengths[axis]
        key = f"{_before(axis)}{_indices(w, x, axis)}" if is_gathered else _key(w, x, axis)
        part = w.let(f"xp.array({copy}[{key}])")
        sign = w.choose(["=", "+=", "*="])
        w.run(f"{copy}[{key}] {sign} ({arithmetic(w, part)}).astype({copy}.dtype)")
    return copy


def linear_algebra(w, x):
    """On well-conditioned matrices, one for each row of `x`."""
    if not x.ndim or not 0 < (side := x.lengths[-1]) <= 33 or not w.fits(_bulk(x) * side * 8):
        return None
    x = _real(w, x)
    eye = f"xp.eye({x}.shape[-1], dtype={x}.dtype)"
    a = w.let(f"xp.sin({x}[..., None] + 2 * {w.input(x.shape[-1:] * 2)}) / {2 * side}")
    texts = [
        f"xp.linalg.solve(({a} + {eye})[..., ::-1], {x}[..., None])[..., 0]",
        f"xp.solve_lower({a} + {eye}, {a}.mT)",
        f"xp.linalg.inv({a} + {eye})",
        f"xp.linalg.det(({a} + {eye})[..., ::-1])",
        f"xp.linalg.slogdet({a} - {eye})[1]",
        f"xp.linalg.cholesky({a} @ {a}.mT + {eye})",
        f"xp.linalg.eigvalsh({a} + xp.cumsum({eye}, 0).sum(1) * {eye}) / {side}",
        f"xp.linalg.eigh({a} + xp.cumsum({eye}, 0).sum(1) * {eye})[1] ** 2",
        f"xp.multiply(*xp.linalg.qr({a} + {eye}))",
        f"xp.linalg.svd({a} + xp.cumsum({eye}, 0).sum(1) * {eye})[2] ** 2",
        f"xp.sum(xp.linalg.svdvals({a} + {eye}) ** 2, -1)[..., None, None] * {a} / {side} ** 3",
        f"xp.linalg.pinv(xp.concatenate([{a} + {eye}, {a}], -1))[..., ::2, :]",
    ]
    return w.choose(texts)


def inner_derivative(w, x):
    if not x.ndim:
        return None
    x = _real(w, x)
    weight = f"{_weight(w, x, x.dtype)} / {max(1, x.lengths[-1]) ** 0.5 + 2:.1f}"
    if x.ndim > 2 or x.lengths[-1] > 9 or x.size * w.runs > LONGEST_LOOP or w.sometimes(3):
        return f"xp.layer_slope({x}, {weight})"
    hessian = f"xp.layer_hessian(row, {weight})"
    of_row = f"lambda row: {f'xp.trace({hessian})' if w.sometimes() else hessian}"
    return f"xp.vmap({of_row}, 0)({x})" if x.ndim == 2 else f"({of_row})({x})"


def _as_carry(w, y, carry):
    """Something of the type of `carry` that depends on `y`, and does not grow."""
    y = _real(w, y)
    mixed = f"{y}" if y.shape == carry.shape else f"{carry} + {_mean(y)}"
    return f"(xp.sin({mixed}) * 0.7).astype({carry}.dtype)"


def _can_nest(w, runs):
    return w.bodies < MOST_BODIES and w.runs * runs <= LONGEST_LOOP


def scan(w, x):
    if not x.ndim or not _can_nest(w, x.lengths[0]):
        return None
    start = w.input(x.shape[1:]) if w.sometimes() else w.let(f"xp.sin({_real(w, x)}.sum(0))")
    carry, row = w.parameter(start.shape, start.dtype), w.parameter(x.shape[1:], x.dtype)

    def result(y):
        following = f"{_as_carry(w, y, carry)} + {carry} / 4"
        return f"{following}, {w.choose([y, carry])}"

    step = w.define([carry, row], x.lengths[0], result)
    return f"xp.scan({step}, {start}, {x}, reverse={w.sometimes()})[{w.number(2)}]"


def while_loop(w, x):
    """The number of steps, from 0 to 3, depends on the data."""
    if not _can_nest(w, 3) or not w.fits(3 * x.size):
        return None
    x = _real(w, x)
    carry, limit = w.parameter(x.shape, x.dtype), w.let(f"1.1 + 1.8 * xp.sin(9 * {_mean(x)} + 1)")
    step = w.define([carry], 3, lambda y: _as_carry(w, y, carry))
    loop = f"lambda s: s[0] < {limit}, lambda s: (s[0] + 1, {step}(s[1])), (0, {x})"
    return f"xp.while_loop({loop})[1]"


def branch(w, x):
    """The side that is not taken may be NaN."""
    if not _can_nest(w, 1):
        return None
    x = _real(w, x)
    operand, level = w.parameter(x.shape, x.dtype), w.let(f"xp.sin(9 * {_mean(x)} + 3)")
    first = w.define([operand], 1, lambda y: _as_carry(w, y, operand))
    second = w.choose(["lambda p: p", f"lambda p: p * xp.log(-{level})", "xp.cos"])
    return f"xp.cond({level} > -0.1, {_sometimes_called(w, first)}, {second}, {x})"


def in_place(w, x):
    if not _can_nest(w, 8) or not w.fits(8 * 600):
        return None
    w.bodies += 1
    return updates(w, w.let(_mean(_real(w, x))))


def _sometimes_called(w, function):
    return function if w.made % 3 else f"xp.called({function})"


def vmap(w, x):
    if not x.ndim or not _can_nest(w, x.lengths[axis := w.axis(x)]):
        return None
    row = w.parameter(x.shape[:axis] + x.shape[axis + 1 :], x.dtype)
    function = w.define([row], x.lengths[axis], str)
    return f"xp.vmap({_sometimes_called(w, function)}, {axis})({x})"


LAYOUT = [window, rearrange, join, pad, spread, gather, select, reduce, arithmetic, assign]
NETWORK = [smooth, arithmetic, layer, layer, reduce, contract, inner_derivative, discard, window]
CONTROL = [in_place, scan, while_loop, branch, vmap, vmap]
OTHERS = [unary, unary, binary, cast, compare, along, scatter, linear_algebra, ramp, stop]
OTHERS += [fourier]
UPDATES = [in_place, in_place, in_place, vmap, smooth]
CONVOLUTIONS = [convolve, convolve, convolve, smooth, discard, window, pad, rearrange, vmap]
EVERYTHING = [convolve, *NETWORK, *LAYOUT, *OTHERS, *CONTROL]
# Drawing from a few moves at a time makes long runs of related ones, which the passes rewrite.
THEMES = [
    EVERYTHING,
    LAYOUT,
    NETWORK,
    [*OTHERS, arithmetic],
    [*CONTROL, *CONTROL, *EVERYTHING[::2]],
    [*LAYOUT, cast, cast, compare, along, scatter, contract],
    UPDATES,
    CONVOLUTIONS,
    [unary, unary, unary, binary, arithmetic, smooth, reduce],
    EVERYTHING,
]
SLOW_TO_BUILD = (in_place, scan, while_loop, branch, linear_algebra, inner_derivative)
WANTED = [
    (),
    ("reverse",),
    ("forward",),
    ("reverse", "forward of reverse"),
    ("reverse of reverse",),
    ("forward", "forward of forward"),
    ("reverse of forward",),
    ("reverse", "forward jacobian", "reverse jacobian"),
    ("reverse", "hessian"),
]


@strategies.composite
def programs(draw, most_moves=MOST_MOVES, left_out=(), themes=THEMES):
    w = Writer(draw, [[move for move in theme if move not in left_out] for theme in themes])
    wanted, seed = w.choose(WANTED), w.number(100)
    lengths = [[2, 3, 1, 4]] * 3 if w.sometimes(4) else [ROWS, WIDTHS, WIDTHS]
    shape = []
    for options in lengths[: w.choose([1, 2, 2, 2, 3])]:
        shape.append(w.length(options, 2 * math.prod(map(actual, shape))))
    w.pool.append(w.input(shape[:: w.choose([1, 1, -1])]))
    # A choice before each move, rather than a count, lets Hypothesis delete any of them.
    while w.made < most_moves and (not w.made or w.number(5 if w.made > 1 else 100)):
        w.move()
    results = dict.fromkeys([*w.loose_ends()[::-1], w.choose(w.pool[::-1])])
    w.write(f"return [{', '.join(map(str, results))}]")
    return w.program(wanted, seed)
