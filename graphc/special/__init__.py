"""Special functions, with the names and meanings of `scipy.special`."""

from graphc.special.composed import ndtri_exp, wofz
from graphc.special.elementwise import (
    beta,
    betainc,
    betaincc,
    betaln,
    binom,
    boxcox,
    comb,
    digamma,
    entr,
    erf,
    erfc,
    erfcinv,
    erfcx,
    erfinv,
    expit,
    exprel,
    factorial,
    gamma,
    gammainc,
    gammaincc,
    gammaln,
    gammasgn,
    huber,
    i0,
    i0e,
    i1,
    i1e,
    j0,
    j1,
    kl_div,
    log_expit,
    log_ndtr,
    logit,
    multigammaln,
    ndtr,
    ndtri,
    poch,
    polygamma,
    psi,
    rel_entr,
    xlog1py,
    xlogy,
)
from graphc.special.exponentials import log_softmax, logsumexp, softmax

# fmt: off
__all__ = [
    "beta", "betainc", "betaincc", "betaln", "binom", "boxcox", "comb", "digamma", "entr", "erf",
    "erfc", "erfcinv", "erfcx", "erfinv", "expit", "exprel", "factorial", "gamma", "gammainc",
    "gammaincc", "gammaln", "gammasgn", "huber", "i0", "i0e", "i1", "i1e", "j0", "j1", "kl_div",
    "log_expit", "log_ndtr", "log_softmax", "logit", "logsumexp", "multigammaln", "ndtr", "ndtri",
    "ndtri_exp", "poch", "polygamma", "psi", "rel_entr", "softmax", "wofz", "xlog1py", "xlogy",
]
# fmt: on
