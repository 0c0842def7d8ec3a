"""From a ``rounding`` argument to a recipe."""

from estimators.rounding.base import Rounding
from estimators.rounding.gumbel import GumbelRounding
from estimators.rounding.nearest import NearestRounding
from estimators.rounding.sigmoid import SigmoidRounding
from estimators.rounding.threshold import ThresholdRounding

NAMED: dict[str, type[Rounding]] = {
    "auto": NearestRounding,
    "sigmoid": SigmoidRounding,
    "gumbel": GumbelRounding,
    "threshold": ThresholdRounding,
}


def as_rounding(rounding: str | Rounding) -> Rounding:
    """The recipe that `rounding` names, or `rounding` itself if it is one."""
    if isinstance(rounding, Rounding):
        return rounding
    if not isinstance(rounding, str) or rounding not in NAMED:
        raise ValueError(f"rounding must be one of {list(NAMED)} or a Rounding, not {rounding!r}.")
    return NAMED[rounding]()
