"""Special functions, with the names and meanings of `scipy.special`."""

from graphc.special.elementwise import (
    betaln,
    digamma,
    entr,
    erf,
    erfc,
    expit,
    gamma,
    gammaln,
    log_expit,
    log_ndtr,
    logit,
    ndtr,
    polygamma,
    psi,
    rel_entr,
    xlog1py,
    xlogy,
)
from graphc.special.exponentials import log_softmax, logsumexp, softmax

# fmt: off
__all__ = [
    "betaln", "digamma", "entr", "erf", "erfc", "expit", "gamma", "gammaln", "log_expit",
    "log_ndtr", "log_softmax", "logit", "logsumexp", "ndtr", "polygamma", "psi", "rel_entr",
    "softmax", "xlog1py", "xlogy",
]
# fmt: on
