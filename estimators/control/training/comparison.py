"""Learning integer choices by comparing their consequences."""

import torch
from torch import Tensor
from torch.nn import functional

from estimators.control.network.options import SCORE_UNIT, UNSAFE, OptionHead

#: A rival is drawn with odds ``exp(-SHARPNESS * lead)``, and at least ``exp(-RAREST)``.
SHARPNESS, RAREST = 2.0, 8.0
#: A difference in cost counts ever less beyond this many times the usual one.
OUTLIER = 10.0


class Rivals:
    """For each row, the option that the policy takes and a rival from the same group.

    Both are simulated on the same signals, and `loss` moves their scores toward the cheaper one:
    classification-based policy iteration, on pairs. Unlike a gradient through rounding, this sees
    all that a switch costs and commits to.

    Attributes
    ----------
    lead : Tensor of shape (rows,)
        The own option's score less the rival's. Where no other is allowed, the two are one.
    bonus : Tensor of shape (2 * rows, n_offsets)
        Added to the head's offsets, it makes one copy of the batch take each.
    """

    def __init__(self, head: OptionHead, scores: Tensor) -> None:
        with torch.no_grad():
            members = torch.tensor(head.members).to(scores)
            together, best = (members @ members.T > 0).to(scores), head.best(scores)
            behind = (scores * best) @ together - scores
            gumbel = -(-torch.rand_like(behind).log()).log()
            odds = gumbel - (SHARPNESS * behind).clamp(max=RAREST)
            allowed = behind < 1e-3 * UNSAFE
            odds = torch.where(allowed, torch.where(best > 0, -1e3, odds), -torch.inf)
            rival = functional.one_hot(odds.argmax(1), scores.shape[1]).to(scores)
            own = best * (rival @ together)
            forced = 1e5 * UNSAFE / SCORE_UNIT * torch.cat([best, best - own + rival]).float()
        self.bonus = functional.pad(forced, (0, head.offsets.out_features - scores.shape[1]))
        self.lead = (scores * (own - rival)).sum(1).float()

    def loss(self, saving: Tensor) -> Tensor:
        """The logistic loss of `lead`, weighted by what the own option saved over its rival.

        Its minimum has the sign of the mean saving, however noisy a single one is.
        """
        if saving.any():
            limit = OUTLIER * saving[saving != 0].abs().median()
            saving = limit * torch.asinh(saving / limit)
        return (saving.abs() * functional.softplus(-saving.sign() * self.lead)).mean()
