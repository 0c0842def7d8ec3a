"""What a fit measured about itself."""

from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any


class Report(Mapping[str, Any]):
    """A fit's validation result beside its baselines', and the candidate that it kept.

    Print it for a table. Each entry is both a key and an attribute.

    Parameters
    ----------
    metric : str
        What was measured. Lower is better.
    validation : mapping of str to float
        The figure of each candidate and baseline, on rows that training did not use.
    chosen : str
        The candidate that `predict` runs.
    **details
        Further findings of this fit, as numbers or text.

    Examples
    --------
    >>> report = Report("mean cost", {"network": 3.2, "constant": 4.75}, "network", rows=40)
    >>> report
    Validation: mean cost
      network   3.2  (chosen)
      constant  4.75
    rows: 40
    >>> report.validation[report["chosen"]]
    3.2
    """

    def __init__(
        self, metric: str, validation: Mapping[str, float], chosen: str, **details: Any
    ) -> None:
        figures = {name: float(figure) for name, figure in validation.items()}
        self.entries = {"metric": metric, "validation": figures, "chosen": chosen, **details}

    def __getitem__(self, name: str) -> Any:
        return self.entries[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)

    def __getattr__(self, name: str) -> Any:
        try:
            return vars(self)["entries"][name]
        except KeyError:
            raise AttributeError(f"The report has no entry {name!r}.") from None

    def __or__(self, entries: Mapping[str, Any]) -> Report:
        """A copy with these entries added or replaced."""
        return Report(**{**self.entries, **entries})

    def __repr__(self) -> str:
        (_, metric), (_, figures), (_, chosen), *details = self.entries.items()
        width = max(map(len, figures), default=0)
        lines = [f"Validation: {metric}"]
        for name, figure in figures.items():
            lines.append(f"  {name:{width}}  {figure:.5g}" + "  (chosen)" * (name == chosen))
        if chosen not in figures:
            details.insert(0, ("chosen", chosen))
        for name, value in details:
            rounded = isinstance(value, Real) and not isinstance(value, int)
            lines.append(f"{name}: {value:.5g}" if rounded else f"{name}: {value}")
        return "\n".join(lines)
