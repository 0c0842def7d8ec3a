"""Training by backpropagation through short stretches of long closed loops."""

import torch
from torch import Tensor

from estimators.control.training.rollout import ClosedLoop, Rollout
from estimators.control.training.scenarios import Scenarios
from estimators.control.training.value import TerminalValue
from estimators.training.learner import Learner, Optimizer, Schedule
from estimators.training.soap import Soap

#: A loop this many scales from the steady state counts less, and at twice that it starts anew.
FAR = 8.0
#: A loop counts less where the cost to go is more than this many times as steep as is usual.
STEEP = 3.0
#: The weight of a scenario's first stretch, which often starts where no policy would lead.
FIRST_WEIGHT = 0.1
VALIDATION_STEPS = 120


class RolloutLearner(Learner):
    """Keeps a batch of closed loops running, and takes each a few steps further in an update.

    So the policy trains on the states to which it really leads, at the price of short rollouts.
    A loop whose scenario ends goes on with a row from the next batch.
    """

    rows: Tensor
    steps: Tensor
    state: Tensor

    def __init__(
        self,
        loop: ClosedLoop,
        value: TerminalValue,
        scenarios: Scenarios,
        n_steps: int,
        batch_size: int,
    ) -> None:
        super().__init__()
        self.loop, self.value, self.scenarios = loop, value, scenarios
        self.n_steps = n_steps
        rows = scenarios.draw(batch_size)
        for name, tensor in {
            "rows": rows,
            "steps": torch.randint(scenarios.n_steps - n_steps + 1, (batch_size,)),
            "state": scenarios.starts[rows],
        }.items():
            self.register_buffer(name, tensor, persistent=False)
        self.lesson: tuple[list[Tensor], Tensor, Tensor] | None = None

    def optimizer(self, schedule: Schedule) -> Optimizer:
        return Soap(self.trained_parameters())

    def forward(self, *batch: Tensor) -> Tensor:
        network = self.loop.network
        run, previews = self._continue(batch[0])
        with torch.no_grad():
            distance = network.states(torch.stack(run.states)).abs().amax((0, 2))
            weight = (FAR / distance).clamp(max=1) ** 4 / (len(distance) * self.n_steps)
            steep = self.value(network, run.states[0], previews[0]).norm(dim=1) + 1e-12
            weight = weight * (STEEP * steep.median() / steep).clamp(max=1)
            weight = torch.where(self.steps == self.n_steps, FIRST_WEIGHT * weight, weight)
            terminal = self.value(network, self.state, previews[-1]) / network.states.scale
            # The gradient at a rounded action mostly says "undo the rounding". Without that known
            # part it is the gradient at the relaxed action, which is where the policy decides.
            undo = 2 * (run.actions - run.relaxed) @ self.value.curvature
        guide = (terminal * run.states[-1]).sum(1) - (undo * run.actions).sum((0, 2))
        steer = weight @ guide + self._value_loss()

        # The last steps are left out, because their gradients are mostly the value's own.
        taught = slice(0, self.n_steps - self.n_steps // 4, 4)
        for state in run.states[taught]:
            state.retain_grad()
        self.lesson = run.states[taught], previews[taught], weight
        return weight @ run.costs.sum(0) + (steer - steer.detach())

    def validation_loss(self, *rows: Tensor) -> float:
        return self.loop.mean_cost(self.scenarios, rows[0], VALIDATION_STEPS)

    def _continue(self, fresh: Tensor) -> tuple[Rollout, Tensor]:
        """The next stretch of each loop, and its previews."""
        scenarios, n_steps = self.scenarios, self.n_steps
        lost = self.loop.network.states(self.state).abs().amax(1) > 2 * FAR
        ended = lost | (self.steps + n_steps > scenarios.n_steps)
        rows, steps = torch.where(ended, fresh, self.rows), torch.where(ended, 0, self.steps)
        state = torch.where(ended[:, None], scenarios.starts[fresh], self.state)
        for _ in range(2):
            signals, previews = scenarios.stretch(rows, steps, n_steps)
            run = self.loop(state.requires_grad_(), signals, previews)
            finite = run.states[-1].isfinite().all(1)
            if finite.all():
                break
            # A loop that left the domain of the dynamics would spoil the gradient of all.
            sound = torch.where(finite, torch.arange(len(rows)).to(rows), finite.long().argmax())
            rows, steps, state = rows[sound], steps[sound], state.detach()[sound]
        self.rows, self.steps = rows, steps + n_steps
        self.state = run.states[-1].detach().nan_to_num(torch.inf)
        return run, previews

    def _value_loss(self) -> Tensor | float:
        """The terminal value's error on the gradients that the last update found."""
        if self.lesson is None:
            return 0.0
        states, previews, weight = self.lesson
        found = torch.stack([state.grad for state in states])  # type: ignore[misc]
        gradient = found * self.loop.network.states.scale / weight[:, None]
        if not gradient.isfinite().all():
            return 0.0
        errors = self.value.errors(
            self.loop.network, torch.stack(states).detach(), previews, gradient
        )
        return errors.mean(0).to(weight) @ weight
