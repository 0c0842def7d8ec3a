"""A translated problem in two stages: what is chosen beforehand, and the recourse."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ltof_gym import ops
from ltof_gym.problems.base import Problem
from ltof_gym.problems.cvxpy_model.layout import Layout
from ltof_gym.problems.cvxpy_model.model import Model
from ltof_gym.problems.cvxpy_model.tape import reads, without
from ltof_gym.problems.pricing import violation_prices
from ltof_gym.problems.reductions.base import Reduced
from ltof_gym.problems.reductions.elimination import Elimination
from ltof_gym.problems.second_stage.stage import SecondStage, late_terms
from ltof_gym.problems.translated.problem import CvxpyProblem
from ltof_gym.problems.translated.recourse_guess import RecourseGuess, guess_recourse
from ltof_gym.problems.translated.solved_recourse import SolvedFirstStage
from ltof_gym.solvers.solution import RowSolver, keeping


class StagedProblem(CvxpyProblem):
    """A `CvxpyProblem` whose variables named in `recourse` are chosen after the outcome.

    With ``recourse=None`` they are read from the model, where that leaves no doubt.
    """

    def __init__(self, *parts: Any, recourse: Sequence[str] | None = None, **options: Any) -> None:
        self.declared_recourse = None if recourse is None else list(recourse)
        super().__init__(*parts, **options)

    @property
    def arguments(self) -> dict[str, Any]:
        """What builds this problem."""
        return super().arguments | {"recourse": self.declared_recourse}

    @property
    def recourse(self) -> list[str]:
        """The variables that take their best value once the parameters are known."""
        named = set(self._guess.recourse)
        return [name for name in self.variables.shapes if name in named]

    @cached_property
    def first_columns(self) -> np.ndarray:  # type: ignore[override]
        """The positions in a decision of the variables that are chosen beforehand."""
        positions, later = self.variables.positions(), set(self.recourse)
        return np.concatenate([positions[name] for name in positions if name not in later])

    @cached_property
    def first_stage(self) -> Problem | None:  # type: ignore[override]
        """The problem of the variables that are chosen beforehand, if others are `recourse`."""
        if not self.recourse:
            return None
        if len(self.recourse) == len(self.variables.shapes):
            raise ValueError("Every variable is recourse, so nothing is left to decide.")
        if self._closed_form is not None:
            return FirstStage(self, self._closed_form.problem)
        second = SecondStage(self.model, self.first_columns, self.n_unknown, self.convex)
        try:
            _ = second.program
        except ValueError as error:
            raise ValueError(
                f"{_listing(self.recourse)} can't be recourse, because {error}. Recourse variables "
                "are continuous, and their problem is a linear or convex quadratic program."
            ) from error
        return SolvedFirstStage(self, self._without_recourse(), second)

    @property
    def completes_by_formula(self) -> bool:  # type: ignore[override]
        """Whether the best recourse, if there is any, has a closed form."""
        return not isinstance(self.first_stage, SolvedFirstStage)

    def complete(self, x: ops.Array, params: ops.Array) -> ops.Array:
        """Checked decisions of `first_stage`, with the best recourse under `params`."""
        if isinstance(first := self.first_stage, SolvedFirstStage):
            return first.second.complete(x, params, self.violation_price)
        return x if self._closed_form is None else self._closed_form.invert(x, params)

    def solve_recourse(self, x: Any, params: Any) -> np.ndarray:
        """The decisions `x`, with their recourse chosen anew for the outcome `params`.

        Where no recourse is feasible, the result misses some constraint, and `violation` says by
        how much.

        Parameters
        ----------
        x : array-like of shape (rows, n_variables)
            Decisions as `predict` returns them. Their first-stage columns alone will also do.
        params : array-like of shape (rows, n_parameters)

        Returns
        -------
        ndarray of shape (rows, n_variables)
        """
        self.require_clear_stages()
        first = self.first_stage or self
        if np.shape(x)[-1:] == (self.n_variables,):
            x = self.check_decisions(x)[:, self.first_columns]
        return self.complete(*first.check_rows(x, params))

    def realized(self, x: np.ndarray, params: np.ndarray) -> tuple[Problem, np.ndarray]:
        """The problem and the decisions that judge `x` once its recourse has followed `params`."""
        if self.first_stage is None:
            return self, x
        chosen = x[:, self.first_columns]
        if self.completes_by_formula:
            return self.first_stage, chosen
        return self, self.complete(chosen, params)

    def to_learn(self, params: np.ndarray, all_known: bool) -> Problem:
        """The problem that an estimator trains on, given typical `params`."""
        all_known = all_known or not self.n_unknown
        if not all_known:
            self.require_clear_stages()
        if not isinstance(first := self.first_stage, SolvedFirstStage):
            return first or self
        if all_known:
            # With nothing to wait for, both stages are one optimization.
            return self
        prices = violation_prices(self, params)[: -self.n_variables]
        return SolvedFirstStage(self, first.own, first.second, prices)

    def require_clear_stages(self) -> None:
        """Raise an error if it is not clear which variables are chosen after the outcome."""
        if self._guess.candidates and not self._guess.recourse:
            raise ValueError(
                "Some constraints hold unknown parameters, and the model does not say which "
                "variables are chosen once those are known. The candidates are "
                f"{_listing(self._guess.candidates)}, and any that follow from them. List those "
                "chosen afterwards in recourse=[...], or pass recourse=[] if all come first."
            )

    @cached_property
    def _guess(self) -> RecourseGuess:
        if self.declared_recourse is not None:
            return RecourseGuess([], self.declared_recourse)
        guess = guess_recourse(self.model, self.variables, self.n_unknown)
        if 0 < len(guess.recourse) < len(self.variables.shapes):
            reduced = self._eliminate(guess.recourse)
            # What leaves a constraint to chance may as well be chosen beforehand.
            if reduced and not self.derived(reduced.problem).has_uncertain_constraints:
                return guess
        return guess._replace(recourse=[])

    @cached_property
    def _closed_form(self) -> Reduced[Model] | None:
        return self._eliminate(self._guess.recourse) if self.recourse else None

    def _eliminate(self, names: list[str]) -> Reduced[Model] | None:
        positions = self.variables.positions()
        variables = [positions[name] for name in names if len(positions[name])]
        elimination = Elimination(variables, np.array(self.parameter_bounds))
        return elimination.apply(self.model) if elimination.accepts(self.model) else None

    def _without_recourse(self) -> CvxpyProblem:
        """The terms of the cost, and the constraints, that the second stage does not hold."""
        model, first = self.model, self.first_columns
        tape, recourse = model.tape, np.setdiff1d(np.arange(self.n_variables), first)
        later = tape.depending_on(1 + recourse) | tape.following(self.n_unknown)
        own = replace(
            model,
            cost=without(model.cost, late_terms(tape, recourse, self.n_unknown)),
            inequalities=model.inequalities[reads(model.inequalities, later) == 0],
            equalities=model.equalities[reads(model.equalities, later) == 0],
        )
        return self.derived(own.restricted(first)[0].compacted(), _first_layout(self))


class FirstStage(CvxpyProblem):
    """The `model` of `whole` with its recourse variables replaced by their closed forms."""

    def __init__(self, whole: StagedProblem, model: Model) -> None:
        self.whole = whole
        options: dict[str, Any] = dict(whole.arguments, model=model, variables=_first_layout(whole))
        del options["recourse"]
        super().__init__(**options)

    @property
    def arguments(self) -> dict[str, Any]:
        """What builds this problem."""
        return {"whole": self.whole, "model": self.model}

    def make_solver(self) -> RowSolver:
        """The whole problem's solver, which may have more structure to use."""
        return keeping(self.whole.first_columns, self.whole._with(**self.settings).make_solver())


def _first_layout(whole: StagedProblem) -> Layout:
    later = set(whole.recourse)
    return Layout({k: shape for k, shape in whole.variables.shapes.items() if k not in later})


def _listing(names: list[str]) -> str:
    return ", ".join(names[:8]) + f" and {len(names) - 8:,} more" * (len(names) > 8)
