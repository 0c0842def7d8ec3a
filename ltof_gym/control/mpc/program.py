"""A plant's optimal control problem as a sparse program that is affine in the observation."""

import numpy as np
from scipy import sparse

from ltof_gym.control.mpc.encoding import Encoding
from ltof_gym.systems import ControlSystem
from ltof_gym.systems.signals import Scheduled

MAX_VARIABLES = 200_000
_ONE = np.ones(1)


class HorizonProgram:
    """The limits of a horizon, ``lower(p) <= matrix @ z <= upper(p)``, in units of order one.

    `z` holds each step's input variables, then the states after each step. `p` holds the
    observation, what follows from its memory, and a one. Every quantity is built as a sparse
    matrix over ``[z, p]``, with its steps stacked.

    Attributes
    ----------
    n_controls : int
        How many entries of `z` are not states. The first rows of `matrix` are their bounds.
    step_columns : ndarray of int, of shape (horizon, any)
        Where each step's input variables are in `z`. Those of `encoding` come first.
    binary : ndarray of bool, of shape (n_controls,)
    elastic_rows : slice
        The rows that may be violated. `elastic_limits` gives their flat indices in `held`.
    held : ndarray of bool, of shape (horizon + 1, n_states + n_constraints)
        Which limits hold at each step. Those that no action enters hold from the next state on.
    actions, states, signals : sparse matrix
        These quantities in the plant's units; `states` from the first step's result on.
    """

    def __init__(
        self, system: ControlSystem, horizon: int, relax: bool, terminal_bounds: bool
    ) -> None:
        self.system, self.horizon, self.layout = system, horizon, system.layout(horizon)
        code = self.encoding = Encoding(system, relax)
        n, m, width = system.n_states, code.size, code.size + len(code.risers)
        self.n_controls, self.size = horizon * width, horizon * (width + n)
        require_size(self.size)
        n_locks = horizon * len(code.switches)
        n_derived = m + 2 * n_locks if system.n_memory else 0
        self.columns = sparse.identity(self.size + self.layout.size + n_derived + 1, format="csr")
        stages = self.step_columns = np.arange(self.n_controls).reshape(horizon, width)
        self.variables = self.columns[stages[:, :m].ravel()]
        self.rises = self.columns[stages[:, m:].ravel()]
        self.derived = self.columns[self.size + self.layout.size : -1]
        self.binary = np.tile(np.pad(code.is_step & (not relax), (0, width - m)), horizon)

        scales, previews = system.scales, self.size + self.layout.preview_columns
        self.actions = self.each(code.decoder) @ self.variables + self.fixed(code.origin)
        self.states = self.each(np.diag(scales.state)) @ self.columns[self.n_controls : self.size]
        self.states += self.fixed(scales.state_center)
        self.signals = self.columns[previews.ravel()]
        self.next_signals = self.columns[np.vstack([previews[1:], previews[-1:]]).ravel()]
        self.states_before = sparse.vstack([self.columns[self.size :][:n], self.states[:-n]])

        self._rows: list[tuple[sparse.csr_matrix, ...]] = []
        self._bound_variables(stages)
        self._bound_states(horizon if terminal_bounds else max(horizon - 1, 1))
        self._limit_formulas()
        self._limit_inputs()
        self.switching = sparse.csr_matrix((1, self.columns.shape[0]))
        if system.n_memory:
            self._limit_changes()
        rows, lower, upper = (sparse.vstack(part).tocsr() for part in zip(*self._rows, strict=True))
        self.matrix = rows[:, : self.size]
        self.lower, self.upper = ((side - rows)[:, self.size :] for side in (lower, upper))

    def parameters(self, observation: np.ndarray) -> np.ndarray:
        """The vector `p`."""
        actions, code = self.system.actions, self.encoding
        if not actions.memory_names:
            return np.concatenate((observation, _ONE))
        memory = observation[self.layout.memory_columns]
        previous = code.encode(actions.previous(memory))
        timers = memory[len(actions.names) :][code.owner[code.switches] - actions.n_inputs]
        locked, on = timers - np.arange(self.horizon)[:, None] > 0.5, previous[code.switches] > 0.5
        locks = (locked & on).ravel(), (locked & ~on).ravel()
        return np.concatenate((observation, previous, *locks, _ONE))

    def decode(self, variables: np.ndarray) -> np.ndarray:
        """The actions of a plan, of shape (horizon, n_actions)."""
        code, stages = self.encoding, variables[: self.n_controls].reshape(self.horizon, -1)
        return code.decode(stages[:, : code.size])

    def fixing(self, integers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The entries of `z` that hold the integer inputs of the first steps, and their values."""
        code, n = self.encoding, self.system.n_inputs
        shares = (integers[:, code.owner[n:] - n] - code.start[n:]) / code.gap[n:]
        return self.step_columns[: len(integers), n : code.size], np.minimum(
            np.maximum(shares, 0), 1
        )

    def each(self, matrix: np.ndarray) -> sparse.csr_matrix:
        """Applies `matrix` at each step."""
        return sparse.kron(sparse.identity(self.horizon), sparse.csr_matrix(matrix), format="csr")

    def fixed(self, values: np.ndarray) -> sparse.csr_matrix:
        """The same `values` at each step."""
        return sparse.csr_matrix(np.tile(values, self.horizon)[:, None]) @ self.columns[-1]

    def scheduled(self, vector: Scheduled) -> sparse.csr_matrix:
        """A reference or bound for each of `states`. The last preview is held one step longer."""
        return self.each(vector.selector) @ self.next_signals + self.fixed(vector.offset)

    def _add(self, rows: sparse.csr_matrix, lower: object, upper: object) -> None:
        """Limit `rows`, by matrices like it or by numbers that repeat at each step."""
        count = rows.shape[0] // self.horizon
        sides = (
            side if sparse.issparse(side) else self.fixed(np.broadcast_to(side, count))  # type: ignore[call-overload]
            for side in (lower, upper)
        )
        self._rows.append((rows, *sides))

    def _bound_variables(self, stages: np.ndarray) -> None:
        code, n_risers = self.encoding, len(self.encoding.risers)
        lower = self.fixed(np.concatenate([code.lower, np.zeros(n_risers)]))
        upper = self.fixed(np.concatenate([code.upper, (code.upper - code.lower)[code.risers]]))
        if len(code.switches):
            place = self.columns[stages[:, code.switches].ravel()][:, : self.n_controls].T
            locks = self.derived[code.size :]
            lower += place @ locks[: place.shape[1]]
            upper -= place @ locks[place.shape[1] :]
        self._add(self.columns[: self.n_controls], lower, upper)

    def _bound_states(self, n_steps: int) -> None:
        system, n = self.system, self.system.n_states
        bounded = np.isfinite(system.lower.offset) | np.isfinite(system.upper.offset)
        kept = np.flatnonzero(np.tile(bounded, n_steps))
        scale = self.each(np.diag(1 / system.scales.state))[kept]
        sides = (scale @ self.scheduled(side) for side in (system.lower, system.upper))
        self._add(scale @ self.states, *sides)
        self.elastic_rows = slice(self.n_controls, self.n_controls + len(kept))
        ahead = np.concatenate([np.ones(n, bool), system.state_only_constraints])
        steps = np.arange(self.horizon + 1)[:, None]
        self.held = np.where(ahead, (steps > 0) & (steps <= n_steps), steps < self.horizon)
        self.elastic_limits = (kept // n + 1) * len(ahead) + kept % n
        self.limit_scales = np.concatenate([system.scales.state, system.constraint_scales])

    def _limit_formulas(self) -> None:
        """Add further rows that may be violated, where the plant's constraints have matrices."""

    def _limit_inputs(self) -> None:
        code, inputs = self.encoding, self.system.actions.inputs
        G = np.pad(inputs.G, ((0, 0), (0, self.system.n_integers)))
        norms = np.abs(G) @ self.system.scales.action
        self._add(self.each(G / norms[:, None]) @ self.actions, -np.inf, inputs.h / norms)
        followers = self._followers()
        order = np.eye(code.size)[followers - 1] - np.eye(code.size)[followers]
        self._add(self.each(order) @ self.variables, 0.0, np.inf)

    def _followers(self) -> np.ndarray:
        """The binaries that a row must keep from passing the one before."""
        return self.encoding.followers

    def _limit_changes(self) -> None:
        """Ramps, switching costs, and the convex hull of dwell times (Rajan and Takriti)."""
        code, actions, steps = self.encoding, self.system.actions, np.arange(self.horizon)
        history = sparse.vstack([self.derived[: code.size], self.variables]).tocsr()
        change = self.variables - history[: self.variables.shape[0]]
        ramped, scale = np.isfinite(actions.ramp_limits), self.system.scales.action
        ramps = (actions.ramp_limits / scale)[ramped]
        self._add(self.each((code.decoder / scale[:, None])[ramped]) @ change, -ramps, ramps)
        rising = self.rising = self.each(np.eye(code.size)[code.risers]) @ change
        self._add(self.rises - rising, 0.0, np.inf)
        up, down = (
            sparse.csr_matrix(np.tile(price[code.risers], self.horizon)[None])
            for price in (code.rise_cost, code.fall_cost)
        )
        self.switching = up @ self.rises + down @ (self.rises - rising)
        for switch in code.switches.tolist():
            on, index = history[switch :: code.size], code.owner[switch] - actions.n_inputs
            starts = self.rises[code.risers.tolist().index(switch) :: len(code.risers)]
            on_steps, off_steps = (
                int(min(t[index], self.horizon)) for t in (actions.min_on, actions.min_off)
            )
            self._add(self._recent(on_steps) @ starts - on[1:], -np.inf, 0.0)
            before = on[np.maximum(steps + 1 - off_steps, 0)]
            self._add(self._recent(off_steps) @ starts + before, -np.inf, 1.0)

    def _recent(self, n_steps: int) -> sparse.csr_matrix:
        """Sums over the last `n_steps` steps."""
        return sparse.diags([1.0] * n_steps, -np.arange(n_steps), (self.horizon,) * 2, "csr")


def require_size(n_variables: int) -> None:
    """Refuse a program that is too large to build."""
    if n_variables > MAX_VARIABLES:
        raise ValueError(
            f"This MPC problem has {n_variables:,} variables, and the limit is "
            f"{MAX_VARIABLES:,}. Shorten the horizon, or use fewer levels."
        )


def is_convex(hessian: np.ndarray) -> bool:
    """Whether a Hessian is semidefinite, in any units. One that is not finite fails later."""
    sizes = np.sqrt(np.abs(hessian).max(1))
    sizes[sizes == 0] = 1.0
    return (
        not np.isfinite(hessian).all()
        or np.linalg.eigvalsh(hessian / np.outer(sizes, sizes))[0] > -1e-9
    )
