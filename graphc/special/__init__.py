"""Special functions, with the names and meanings of `scipy.special`."""

from graphc.special.elementwise import (
    digamma,
    entr,
    erf,
    erfc,
    expit,
    gammaln,
    log_expit,
    log_ndtr,
    logit,
    ndtr,
    polygamma,
    psi,
    xlogy,
)
from graphc.special.exponentials import log_softmax, logsumexp, softmax

# fmt: off
__all__ = [
    "digamma", "entr", "erf", "erfc", "expit", "gammaln", "log_expit", "log_ndtr", "log_softmax",
    "logit", "logsumexp", "ndtr", "polygamma", "psi", "softmax", "xlogy",
]
# fmt: on
