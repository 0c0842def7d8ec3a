"""Letting scikit-learn route sample weights to a scorer."""

from typing import Any, Self


class WeightedScorer:
    """A scorer whose call takes ``sample_weight``."""

    _weight_request: bool | str | None = None

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """Under metadata routing, say whether to pass the weights, or give their other name."""
        self._weight_request = sample_weight
        return self

    def get_metadata_routing(self) -> Any:
        """The request, as scikit-learn reads it."""
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="sample_weight", alias=self._weight_request)
        return request
