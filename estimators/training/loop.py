"""The training loop of every neural estimator, and the only module that imports skorch."""

import copy
import math
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import skorch
import torch
from sklearn.utils import check_random_state
from torch import Tensor, nn

from estimators.training.learner import Learner, Schedule
from ltof_gym._core.parallel import progress

MAX_RECOVERIES = 4
_TORCH_GENERATOR = threading.RLock()


class DivergenceError(RuntimeError):
    """Training produced no finite loss, even at lower learning rates."""


@dataclass
class History:
    """A fit's record: ``stage``, ``train_loss``, ``valid_loss`` and ``seconds`` for each epoch.

    Once `interrupted` by Ctrl-C, later calls of `train` with this history return at once, so that
    `fit` can keep the best model so far before it passes the interrupt on.
    """

    epochs: list[dict[str, Any]] = field(default_factory=list)
    interrupted: bool = False


@contextmanager
def seeded(random_state: Any) -> Iterator[np.random.Generator]:
    """Seed torch for a whole fit, yield a NumPy generator, and restore the global state."""
    if random_state is not None and not isinstance(random_state, np.random.Generator):
        random_state = check_random_state(random_state).randint(2**31 - 1)
    generator = np.random.default_rng(random_state)
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    # Torch's generator is shared by all threads, so fits in one process take turns.
    with _TORCH_GENERATOR, torch.random.fork_rng(devices), torch.enable_grad():
        torch.manual_seed(int(generator.integers(2**31 - 1)))
        yield generator


def train(
    learner: Learner,
    rows: Sequence[Tensor],
    validation: Sequence[Tensor] | None,
    schedule: Schedule,
    history: History,
    *,
    stage: str = "training",
    device: str = "cpu",
    callbacks: Sequence[Any] | None = None,
    deadline: float = math.inf,
) -> None:
    """Train on shuffled slices of `rows`, and leave `learner` on the CPU in eval mode.

    With `validation` the learner ends at its best epoch, the starting weights included;
    without, at its last finite one. Call this inside `seeded`.

    skorch's `callbacks` see this stage as one fit of a net whose ``module_`` is `learner`. Should
    the `deadline`, on ``time.perf_counter``, come before the last epoch, the learning rate anneals
    toward it instead.
    """
    if history.interrupted:
        return
    learner.to(device).zero_grad()
    rows = [tensor.to(device) for tensor in rows]
    if validation is not None:
        validation = [tensor.to(device) for tensor in validation]
    supervisor = _Supervisor(learner, validation, schedule, history, stage)
    net = _Net(learner, rows, schedule, supervisor, device, callbacks, deadline).initialize()
    try:
        net.notify("on_train_begin", X=rows, y=None)
        supervisor.keep_if_best()
        net.fit_loop(None)
    except _Finished:
        pass
    except KeyboardInterrupt as interrupt:
        history.interrupted = not _stops_early(interrupt)
    finally:
        supervisor.bar.close()
    net.notify("on_train_end", X=rows, y=None)
    learner.load_state_dict(supervisor.best_state)
    learner.cpu().eval().zero_grad()


def _stops_early(interrupt: KeyboardInterrupt) -> bool:
    """Whether this is skorch's `EarlyStopping`, which ends a fit as Ctrl-C would."""
    *_, (frame, _) = traceback.walk_tb(interrupt.__traceback__)
    return isinstance(frame.f_locals.get("self"), skorch.callbacks.EarlyStopping)


class _Finished(Exception):
    """Ends skorch's loop early."""


class _Supervisor(skorch.callbacks.Callback):
    """Validates, keeps the best weights, stops early and recovers from divergence."""

    def __init__(
        self,
        learner: Learner,
        validation: Sequence[Tensor] | None,
        schedule: Schedule,
        history: History,
        stage: str,
    ) -> None:
        self.learner, self.validation, self.schedule = learner, validation, schedule
        self.history, self.stage = history, stage
        self.best_loss, self.best_state = math.inf, copy.deepcopy(learner.state_dict())
        self.epoch = self.best_epoch = self.recoveries = self.sound_epochs = 0
        self.first_loss = math.nan
        self.least = {"train_loss": math.inf, "valid_loss": math.inf}
        self.bar = progress(None, stage, schedule.epochs)

    def keep_if_best(self) -> float:
        loss = math.nan
        if self.validation is not None:
            with torch.no_grad():
                loss = self.learner.eval().validation_loss(*self.validation)
        if self.validation is None or loss <= self.best_loss:
            self.best_state = copy.deepcopy(self.learner.state_dict())
            self.best_loss, self.best_epoch = loss, self.epoch
        return loss

    def on_epoch_begin(self, net: _Net, **_: Any) -> None:
        self.started = time.perf_counter()
        out_of_patience = self.epoch - self.best_epoch >= (self.schedule.patience or math.inf)
        if out_of_patience or (self.sound_epochs and net.time_used() >= 1):
            del net.history[-1]
            raise _Finished
        self.learner.begin_epoch(self.epoch, self.schedule.epochs)
        self.learner.train()

    def on_epoch_end(self, net: _Net, **_: Any) -> None:
        self.epoch += 1
        self.bar.update()
        train_loss = float(np.mean(net.history[-1, "batches", :, "train_loss"]))
        if self.has_diverged(net, train_loss):
            self.recover(net)
            self.tell_callbacks(net, math.inf, math.inf)
            return
        self.sound_epochs += 1
        self.learner.end_epoch()
        valid_loss = self.keep_if_best()
        self.history.epochs.append(
            {
                "stage": self.stage,
                "train_loss": train_loss,
                "valid_loss": valid_loss,
                "seconds": time.perf_counter() - self.started,
            }
        )
        self.tell_callbacks(net, train_loss, train_loss if self.validation is None else valid_loss)

    def tell_callbacks(self, net: _Net, train_loss: float, valid_loss: float) -> None:
        """Record what skorch's own default callbacks would."""
        net.history.record("stage", self.stage)
        net.history.record("dur", time.perf_counter() - self.started)
        for name, loss in (("train_loss", train_loss), ("valid_loss", valid_loss)):
            net.history.record(name, loss)
            net.history.record(f"{name}_best", loss < self.least[name])
            self.least[name] = min(self.least[name], loss)

    def has_diverged(self, net: _Net, train_loss: float) -> bool:
        if math.isnan(self.first_loss):
            self.first_loss = net.history[-1, "batches", 0, "train_loss"]
        exploded = train_loss > 1e6 * (1 + abs(self.first_loss))
        trained = net.optimizer_.parameters
        finite = math.isfinite(train_loss) and all(p.isfinite().all() for p in trained)
        return exploded or not finite

    def recover(self, net: _Net) -> None:
        self.recoveries += 1
        out_of_epochs = self.epoch == self.schedule.epochs and not self.sound_epochs
        if self.recoveries > MAX_RECOVERIES or out_of_epochs:
            raise DivergenceError(
                f"The {self.stage} loss diverged {self.recoveries} times, each time at a lower "
                "learning rate. Lower learning_rate, and check that the objective and its "
                "gradient are finite for every admissible decision."
            )
        self.learner.load_state_dict(self.best_state)
        net.optimizer_.state.clear()


@dataclass
class _Slices:
    """Batches of nearly equal size, shuffled anew on each pass."""

    rows: Sequence[Tensor]
    count: int
    is_late: Callable[[], bool]

    def __iter__(self) -> Iterator[tuple[list[Tensor], None]]:
        order = torch.randperm(len(self.rows[0])).to(self.rows[0].device)
        for index in order.tensor_split(self.count):
            yield [tensor.index_select(0, index) for tensor in self.rows], None
            if self.is_late():
                return


class _Net(skorch.NeuralNet):
    """A skorch net fed by slicing tensors; its default loader would double an epoch's time."""

    def __init__(
        self,
        learner: Learner,
        rows: Sequence[Tensor],
        schedule: Schedule,
        supervisor: _Supervisor,
        device: str,
        callbacks: Sequence[Any] | None,
        deadline: float,
    ) -> None:
        settings = {"max_epochs": schedule.epochs, "train_split": None, "device": device}
        super().__init__(learner, nn.Identity, callbacks=callbacks, **settings)
        self.started, self.deadline = time.perf_counter(), deadline
        self.rows, self.schedule, self.supervisor = rows, schedule, supervisor
        self.batches = math.ceil(len(rows[0]) / schedule.batch_size)
        self.steps = 0

    def time_used(self) -> float:
        """The share of the time to the deadline that has passed."""
        return (time.perf_counter() - self.started) / max(self.deadline - self.started, 1e-9)

    def score(self, X: Sequence[Tensor], y: None = None) -> float:
        """The negative validation loss on a stage's tensors, for skorch's `EpochScoring`."""
        with torch.no_grad():
            return -self.module_.eval().validation_loss(*X)

    def get_default_callbacks(self) -> list[tuple[str, Any]]:
        return [("supervisor", self.supervisor)]

    def initialize_optimizer(self, *_: Any, **__: Any) -> _Net:
        self.optimizer_ = self.module.optimizer(self.schedule)
        return self

    def get_split_datasets(self, *_: Any, **__: Any) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        return self.rows, self.supervisor.validation or self.rows

    def get_iterator(self, dataset: Sequence[Tensor], training: bool = False) -> _Slices | None:
        return _Slices(dataset, self.batches, lambda: self.time_used() >= 1) if training else None

    def train_step(self, batch: Any, **_: Any) -> dict[str, Tensor | None]:
        done = (self.steps + 0.5) / (self.batches * self.schedule.epochs)
        self.steps += 1
        # Time counts only once it is short, so that a fit within its budget repeats exactly.
        hurry = min(2 * self.time_used() - 1, 1.0)
        rate = self.schedule.rate(max(done, hurry)) * 0.1**self.supervisor.recoveries
        loss = self.module_(*batch[0])
        loss.backward()
        if self.callbacks:
            self.notify("on_grad_computed", named_parameters=list(self.module_.named_parameters()))
        self.optimizer_.step(rate)
        return {"loss": loss, "y_pred": None}
