"""The shared training loop, on least squares."""

import json
import time

import numpy as np
import pytest
import torch
from skorch.callbacks import Checkpoint, EarlyStopping, EpochScoring

from estimators.training.learner import Learner, Schedule
from estimators.training.loop import DivergenceError, History, seeded, train

X = torch.tensor(np.random.default_rng(0).normal(size=(64, 3)))
WEIGHTS = torch.tensor([1.0, -2.0, 0.5], dtype=torch.float64)
ROWS = (X, X @ WEIGHTS)


class LeastSquares(Learner):
    def __init__(self, mishap=None):
        super().__init__()
        self.weights = torch.nn.Parameter(torch.randn(3, dtype=torch.float64))
        self.mishap = mishap or (lambda epoch: 1.0)
        self.epoch = 0

    def begin_epoch(self, epoch, epochs):
        self.epoch = epoch

    def forward(self, x, y):
        factor = self.mishap(self.epoch) if self.training else 1.0
        return factor * (x @ self.weights - y).square().mean()


def fit(mishap=None, learning_rate=0.2, seed=0, **options):
    with seeded(seed):
        learner, history = LeastSquares(mishap), History()
        train(learner, ROWS, ROWS, Schedule(80, 16, learning_rate), history, **options)
    return learner, history


def test_it_finds_the_solution_and_repeats_without_touching_global_state():
    before = torch.get_rng_state(), np.random.get_state()[1].copy()
    first, second = fit()[0], fit()[0]
    np.testing.assert_allclose(first.weights.detach(), WEIGHTS, atol=1e-3)
    assert torch.equal(first.weights, second.weights)
    assert not torch.equal(first.weights, fit(seed=1)[0].weights)
    assert torch.equal(before[0], torch.get_rng_state())
    np.testing.assert_array_equal(before[1], np.random.get_state()[1])


def test_it_recovers_from_a_bad_epoch_and_raises_if_it_cannot():
    learner, _ = fit(lambda epoch: np.nan if epoch == 3 else 1.0, learning_rate=1.0)
    np.testing.assert_allclose(learner.weights.detach(), WEIGHTS, atol=1e-2)
    with pytest.raises(DivergenceError, match="diverged"):
        fit(lambda epoch: np.nan)


def test_ctrl_c_keeps_the_best_epoch():
    def interrupt(epoch):
        if epoch == 10:
            raise KeyboardInterrupt
        return 1.0 if epoch < 8 else -1.0

    learner, history = fit(interrupt)
    assert history.interrupted and len(history.epochs) == 10
    losses = [epoch["valid_loss"] for epoch in history.epochs]
    assert learner(*ROWS).item() == min(losses)


def test_early_stopping_ends_the_stage_and_is_no_interrupt():
    _, history = fit(learning_rate=1e-12, callbacks=[EarlyStopping(patience=3)])
    assert len(history.epochs) == 4 and not history.interrupted


def test_a_checkpoint_holds_the_best_weights_and_each_epochs_score(tmp_path):
    scoring = EpochScoring(lambda net, rows, _: net.score(rows), False, name="own")
    learner, history = fit(callbacks=[scoring, Checkpoint(dirname=tmp_path)])
    np.testing.assert_allclose(torch.load(tmp_path / "params.pt")["weights"], WEIGHTS, atol=1e-3)
    recorded = json.loads((tmp_path / "history.json").read_text())
    assert -recorded[-1]["own"] == min(epoch["valid_loss"] for epoch in history.epochs)
    assert -recorded[-1]["own"] == learner(*ROWS).item()


def test_a_deadline_that_has_passed_leaves_one_short_epoch():
    assert len(fit(deadline=time.perf_counter())[1].epochs) == 1
