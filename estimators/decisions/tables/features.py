"""From one number for each of a table's columns to the features that models read."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ltof_gym import ops

DAY = 86_400.0
WEEK, YEAR = 7 * DAY, 365.2425 * DAY
#: In order from 1 January 1970.
WEEKDAYS = ("Thursday", "Friday", "Saturday", "Sunday", "Monday", "Tuesday", "Wednesday")
#: The waves that describe the time of day and of year: a period, a phase and a name.
WAVES = [
    (period / harmonic, phase, f"{cycle}_{wave}{harmonic}")
    for period, cycle in ((DAY, "day"), (YEAR, "year"))
    for harmonic in (1, 2)
    for phase, wave in ((0.0, "sin"), (0.25, "cos"))
]


@dataclass(eq=False)
class Expansion:
    """Imputes numbers, one-hot encodes labels, and describes dates by their place in a cycle.

    It reads a label's index and a date's seconds since 1970, and runs on arrays and on tensors,
    so that exported files hold it too. A date never becomes a trend, which would be extrapolated.

    Attributes
    ----------
    fill : ndarray of shape (n_columns,)
        What stands in for a missing cell; NaN where none may be missing.
    numbers, flags, known : ndarray of int
        The columns that are copied, that get a flag for "missing", and that are copied last.
    labels, weekdays, waves : ndarray of int, of shape (2, n)
        For each feature its column, and the index of its label, weekday or wave.
    """

    fill: np.ndarray
    numbers: np.ndarray
    flags: np.ndarray
    labels: np.ndarray
    weekdays: np.ndarray
    waves: np.ndarray
    known: np.ndarray

    @property
    def sources(self) -> np.ndarray:
        """The column that each feature comes from."""
        coded = (pairs[0] for pairs in (self.labels, self.weekdays, self.waves))
        return np.concatenate([self.numbers, self.flags, *coded, self.known])

    def __call__(self, values: ops.Array) -> ops.Array:
        one, present = ops.like(np.ones(1), values), values == values
        filled = ops.where(present, values, self.fill)
        parts = [filled[:, self.numbers]]
        if len(self.flags):
            parts.append(one - present[:, self.flags] * one)
        if self.labels.size:
            parts.append((filled[:, self.labels[0]] == ops.like(self.labels[1], values)) * one)
        if self.weekdays.size:
            days = ops.floor(filled[:, self.weekdays[0]] / DAY)
            weekday = days - 7 * ops.floor(days / 7)
            parts.append((weekday == ops.like(self.weekdays[1], values)) * one)
        if self.waves.size:
            periods, phases = np.array([WAVES[index][:2] for index in self.waves[1]]).T
            turns = filled[:, self.waves[0]] / ops.like(periods, values) + ops.like(phases, values)
            parts.append(ops.sin(2 * np.pi * (turns - ops.floor(turns))))
        return ops.concatenate([*parts, values[:, self.known]])

    def names(self, columns: Sequence[str], labels: dict[int, list[str]]) -> list[str]:
        """The features' names, from those of the columns and of their labels."""
        return [
            *(columns[index] for index in self.numbers),
            *(f"{columns[index]}_missing" for index in self.flags),
            *(f"{columns[index]}_{labels[index][label]}" for index, label in self.labels.T),
            *(f"{columns[index]}_{WEEKDAYS[day]}" for index, day in self.weekdays.T),
            *(f"{columns[index]}_{WAVES[wave][2]}" for index, wave in self.waves.T),
            *(columns[index] for index in self.known),
        ]


def calendar(seconds: np.ndarray) -> tuple[list[int], list[int]]:
    """The weekdays and the waves that these dates can teach: of cycles that they go through."""
    seconds = seconds[~np.isnan(seconds)]
    span = np.ptp(seconds) if len(seconds) else 0.0
    days = np.unique(seconds // DAY % 7).astype(int).tolist()
    cycles = {"day": span >= DAY and len(np.unique(seconds % DAY)) > 1, "year": span >= 0.99 * YEAR}
    waves = [index for index, wave in enumerate(WAVES) if cycles[wave[2].partition("_")[0]]]
    return days if span >= WEEK and len(days) > 1 else [], waves
