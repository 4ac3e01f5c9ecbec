"""One step of each method for differential equations, with its error and its interpolant.

The coefficients are those of the papers. `tests/solvers/test_methods.py` checks their orders.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphc import ir
from graphc.api.staging import Function
from graphc.api.transforms import jvp
from graphc.functions.creation import eye
from graphc.linalg import solve
from graphc.solvers.linearisations import matrix_of
from graphc.tracing import Array


class Point(NamedTuple):
    y: Any
    slope: Any


class Step(NamedTuple):
    end: Point
    errors: tuple[Any, ...]  # estimates, each of which must meet the tolerance
    curve: tuple[Any, ...]  # see `interpolated`


Stepper = Callable[
    [Function, Any, Any, Point], Step
]  # of f, the time, the step's length, its start


def interpolated(curve: Sequence[Any], share: Any) -> Any:
    """The solution after a share of the step, from its two ends and three terms that bend it."""
    start, end, first, second, third = curve
    return (1 - share) * start + share * (
        end + (1 - share) * (first + share * (second + share * third))
    )


def _weighted(weights: Sequence[float], terms: Sequence[Any]) -> Any:
    """A sum whose products may fuse with it."""
    return Array(ir.combine([(w, x._node) for w, x in zip(weights, terms, strict=True)]))


def _moved(y: Any, h: Any, slope: Any) -> Any:
    return _weighted((1.0, 1.0), (y, h * slope))


# fmt: off
# Tsitouras (2011): each stage's time, and its weights. The last stage is the next step's first.
_TSITOURAS = (
    (0.161, (0.161,)),
    (0.327, (-0.008480655492356989, 0.335480655492357)),
    (0.9, (2.8971530571054935, -6.359448489975075, 4.3622954328695815)),
    (0.9800255409045097,
     (5.325864828439257, -11.748883564062828, 7.4955393428898365, -0.09249506636175525)),
    (1.0, (5.86145544294642, -12.92096931784711, 8.159367898576159, -0.071584973281401,
           -0.028269050394068383)),
    (1.0, (0.09646076681806523, 0.01, 0.4798896504144996, 1.379008574103742, -3.290069515436081,
           2.324710524099774)),
)
_TSITOURAS_ERROR = (
    -0.00178001105222577714, -0.0008164344596567469, 0.007880878010261995, -0.1447110071732629,
    0.5823571654525552, -0.45808210592918697, 1 / 66)
_TSITOURAS_QUARTIC = (
    -1.0530884977290216, 0.1017, 2.490627285651252793, -16.54810288924490272,
    47.37952196281928122, -34.87065786149660974, 2.5)

# Rodas5P (Steinebach 2023): each stage's time, its weight for the slope in time, and the weights of
# earlier stages in its argument and in its right side.
_GAMMA = 0.21193756319429014
_SIXTH = (-7.502846399306121, 2.561846144803919, -11.627539656261098, -0.18268767659942256,
          0.030198172008377946)
_RODAS = (
    (0.6358126895828704, -0.42387512638858027, (3.0,), (-14.155112264123755,)),
    (0.4095798393397535, -0.3384627126235924, (2.849394379747939, 0.45842242204463923),
     (-17.97296035885952, -2.859693295451294)),
    (0.9769306725060716, 1.8046452872882734,
     (-6.954028509809101, 2.489845061869568, -10.358996098473584),
     (147.12150275711716, -1.41221402718213, 71.68940251302358)),
    (0.4288403609558664, 2.325825639765069,
     (2.8029986275628964, 0.5072464736228206, -0.3988312541770524, -0.04721187230404641),
     (165.43517024871676, -0.4592823456491126, 42.90938336958603, -5.961986721573306)),
    (1.0, 0.0, _SIXTH,
     (24.854864614690072, -3.0009227002832186, 47.4931110020768, 5.5814197821558125,
      -0.6610691825249471)),
    (1.0, 0.0, (*_SIXTH, 1.0),
     (30.91273214028599, -3.1208243349937974, 77.79954646070892, 34.28646028294783,
      -19.097331116725623, -28.087943162872662)),
    (1.0, 0.0, (*_SIXTH, 1.0, 1.0),
     (37.80277123390563, -3.2571969029072276, 112.26918849496327, 66.9347231244047,
      -40.06618937091002, -54.66780262877968, -9.48861652309627)),
)
_RODAS_CURVE = (
    (25.948786856663858, -2.5579724845846235, 10.433815404888879, -2.3679251022685204,
     0.524948541321073, 1.1241088310450404, 0.4272876194431874, -0.17202221070155493),
    (-9.91568850695171, -0.9689944594115154, 3.0438037242978453, -24.495224566215796,
     20.176138334709044, 15.98066361424651, -6.789040303419874, -6.710236069923372),
    (11.419903575922262, 2.8879645146136994, 72.92137995996029, 80.12511834622643,
     -52.072871366152654, -59.78993625266729, -0.15582684282751913, 4.883087185713722),
)
# fmt: on


def tsitouras(f: Function, t: Any, span: Any, start: Point) -> Step:
    """An explicit Runge-Kutta pair of orders 5 and 4."""
    h, slopes = span.astype(start.y.dtype), [start.slope]
    for share, weights in _TSITOURAS:
        y = _moved(start.y, h, _weighted(weights, slopes))
        slopes.append(f(t + share * span, y))
    mean, quartic = _weighted(weights, slopes[:-1]), _weighted(_TSITOURAS_QUARTIC, slopes)
    bends = (
        slopes[0] - mean,
        _weighted((2, -1, -1, 1), (mean, slopes[0], slopes[-1], quartic)),
        -quartic,
    )
    curve = start.y, y, *(h * bend for bend in bends)
    return Step(Point(y, slopes[-1]), (h * _weighted(_TSITOURAS_ERROR, slopes),), curve)


def _finite(slopes: Any) -> Any:
    """An infinite slope, as of `sqrt` at 0, would hold its entry still and show no error. Without
    it the step is explicit there, and is made short enough."""
    return np.where(np.isfinite(slopes), slopes, 0)


def rodas(f: Function, t: Any, span: Any, start: Point) -> Step:
    """A Rosenbrock pair of orders 5 and 4: linearly implicit, and L-stable. With no inner
    iteration, a step is the same work in every lane."""
    (y, slope), h = start, span.astype(start.y.dtype)
    drift = h * _finite(jvp(lambda t: f(t, y), (t,), (np.ones_like(t),))[1])
    matrix = eye(y.size, dtype=y.dtype) / (_GAMMA * h) - _finite(matrix_of(lambda y: f(t, y), y))

    def solved(weights: Sequence[float], terms: Sequence[Any]) -> Any:
        return solve(matrix, _weighted(weights, terms).ravel()).reshape(y.shape)

    stages, inverse = [solved((1.0, _GAMMA), (slope, drift))], 1 / h
    for share, in_time, argument, side in _RODAS:
        z = _weighted((1.0, *argument), (y, *stages))
        terms = f(t + share * span, z), drift, inverse * _weighted(side, stages)
        stages.append(solved((1.0, in_time, 1.0), terms))
    end = z + stages[-1]
    curve = y, end, *(_weighted(weights, stages) for weights in _RODAS_CURVE)
    # A stiff component is right at the end of a step however long that is, but not between. So the
    # interpolant's defect at the middle counts too, filtered as a stage is.
    rise = _weighted((-1.0, 1.0, 0.25, 0.25), (*curve[:2], *curve[3:]))
    defect = solved((1.0, -1.0), (f(t + 0.5 * span, interpolated(curve, 0.5)), inverse * rise))
    # Taken as it is, the last stage lets errors on the stiff test set exceed the tolerance.
    return Step(Point(end, f(t + span, end)), (2 * stages[-1], defect), curve)


METHODS: dict[str, Stepper] = {"explicit": tsitouras, "stiff": rodas}
