"""Users' layers and methods, skorch's callbacks, and what a fit reports."""

import dataclasses
import json

import numpy as np
import pytest
import torch
from sklearn.model_selection import TimeSeriesSplit
from skorch.callbacks import Checkpoint, EarlyStopping, EpochScoring

from estimators import LtOFRegressor
from estimators.feasibility import Feasibility, Layer, Outcome, Restored
from estimators.task import Task, once_per_task
from ltof_gym.problems import Portfolio
from tests.decisions.zoo import InBall, noisy_data

X, Y = noisy_data(100, 3)
PORTFOLIO = Portfolio(np.eye(3), 1.0)


def quick(problem=PORTFOLIO, method="auto", **settings):
    settings = {"epochs": 3, "network": (16,), "random_state": 0} | settings
    return LtOFRegressor(problem, method, **settings)


def shrunk(x):
    return x / (x**2).sum(1)[:, None].clip(min=1.0) ** 0.5


class InTensorCode(Layer):
    exact = True

    def forward(self, x, params):
        return shrunk(x)


class ByRepair(Layer):
    def repair(self, x, params):
        return shrunk(x)


class FromRaw(Layer):
    def forward(self, x, params):
        return x.clamp(-10.0, 10.0)

    def calibrated(self, task, model):
        task.report(rows_seen=len(task.X))
        return self

    def finish(self, proposal):
        return Restored(shrunk(proposal.raw), np.full(len(proposal.x), Outcome.RESTORED))


class Own(Feasibility):
    def __init__(self, kind):
        self.kind = kind

    def build(self, task):
        return self.kind(task)


@pytest.mark.parametrize("kind", [InTensorCode, ByRepair, FromRaw])
def test_a_users_layer_gives_feasible_and_good_decisions(kind):
    model = quick(InBall(3), feasibility=Own(kind)).fit(Y)
    decided = model.decide(Y[:20])
    assert "solver" not in decided.status and not InBall(3).violation(decided.x, Y[:20]).any()
    # Only a layer that projects lets gradient steps follow the network.
    np.testing.assert_allclose(decided.x, shrunk(Y[:20]), atol=0.02 if kind.exact else 0.4)
    assert model.report_.get("rows_seen") == (len(Y) if kind is FromRaw else None)


def test_a_task_never_changes_and_its_variants_share_no_results():
    task, count = Task(PORTFOLIO, X, Y, False, np.random.default_rng(0)), iter(range(9))
    with pytest.raises(dataclasses.FrozenInstanceError):
        task.problem = InBall(3)
    draw = once_per_task(lambda _: next(count))
    assert [draw(task), draw(task), draw(dataclasses.replace(task, epochs=1))] == [0, 0, 1]


def test_validation_rows_are_the_latest_or_those_of_cv():
    task = Task(PORTFOLIO, X, Y, False, np.random.default_rng(0))
    training, validation = task.indices
    assert training.max() < validation.min() and list(validation) == list(range(90, 100))
    training, validation = dataclasses.replace(task, cv=TimeSeriesSplit(3, gap=5)).indices
    assert (training.max(), validation.min()) == (69, 75)


def test_weights_repeat_rows_in_proportion():
    weights = np.random.default_rng(0).uniform(0.1, 3, len(X))
    task = Task(PORTFOLIO, X, Y, False, np.random.default_rng(0), sample_weight=weights)
    (rows,), _ = task.split(np.arange(len(X)))
    shares = weights[task.indices[0]] / weights[task.indices[0]].sum()
    assert np.abs(np.bincount(rows, minlength=len(shares)) - shares * len(rows)).max() <= 1


def test_early_stopping_ends_training_and_fit_returns():
    model = quick(method="ld", epochs=50, learning_rate=1e-12, callbacks=[EarlyStopping()]).fit(Y)
    assert len(model.history_.epochs) < 10 and not model.history_.interrupted


def test_a_checkpoint_holds_the_best_weights_and_a_score_for_each_epoch(tmp_path):
    scoring = EpochScoring(lambda net, rows, _: net.score(rows), False, name="own")
    model = quick(method="ld", epochs=8, callbacks=[scoring, Checkpoint(dirname=tmp_path)]).fit(Y)
    scores = [epoch["own"] for epoch in json.loads((tmp_path / "history.json").read_text())]
    assert -max(scores) == min(epoch["valid_loss"] for epoch in model.history_.epochs)
    saved = torch.load(tmp_path / "params.pt")["model.0.network.head.weight"]
    np.testing.assert_allclose(saved, model.networks_["bounded"].network.head.weight)


def test_a_time_limit_shortens_training():
    assert len(quick(epochs=1000, max_seconds=1e-9).fit(Y).history_.epochs) == 1


class Branching(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x if x.abs().max() < 100 else x.sign())


def test_the_report_compares_with_the_solver_and_says_whether_the_network_compiled():
    report = quick().fit(Y).report_
    assert report.validation["network"] == pytest.approx(report.validation["solver"], abs=1e-3)
    assert report.validation["network"] >= report.validation["solver"] - 1e-9 and report.compiled
    report = quick(network=Branching, epochs=1).fit(Y).report_
    assert not report.compiled and "branches on a value" in report.because
