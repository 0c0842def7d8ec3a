"""Learning a plant's model from its log."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from estimators._validation import all_or_nothing
from estimators.control.identification.fits import Fit, fit_black_box, fit_grey_box
from estimators.control.identification.identified import IdentifiedSystem, split_inputs
from estimators.control.identification.log import Log, read_log, require_identifiable
from estimators.control.identification.prediction_error import Simulation
from estimators.control.identification.replay import Replay
from ltof_gym._core.missing_codes import refuse_missing_codes
from ltof_gym._core.settings import as_count
from ltof_gym.systems import ControlSystem, LinearSystem

MIN_ROWS, MAX_ORDER, MAX_COLUMNS = 60, 20, 30


class PlantIdentifier(BaseEstimator):
    """Fits a plant's model to a log of its inputs and readings.

    The model is stable and linear with an offset, or it is your own plant with some numbers left
    free. The fit minimizes the error of predictions 1 to 256 steps ahead. The log is a table with
    one row a step, where row ``t`` holds the readings at the start of the step and the inputs
    during it. It may have gaps and missing values.

    Parameters
    ----------
    outputs, inputs, disturbances : sequence of str
        The columns that hold the readings, what a controller sets, and what it can only foresee.
    order : "auto" or int, default="auto"
        The number of states. "auto" chooses it on held-out blocks of the log.
    model : callable, optional
        Builds your plant, given the numbers in `initial` as keyword arguments. The columns are
        then named as its states, inputs and disturbances are.
    initial : dict, optional
        A first guess of each number. Each keeps its sign, unless it starts at zero.
    real_values : sequence of float, optional
        Values that look like codes for a missing reading, such as 9999, but are real.

    Attributes
    ----------
    order_ : int
    parameters_ : dict
        The fitted numbers of `model`; otherwise the matrices "A", "B" (for the inputs, then the
        disturbances) and "offset".
    sample_time_ : float or None
        Seconds in one step, from the log's clock.
    report_ : Report
    fit_seconds_ : float

    Examples
    --------
    >>> from scipy.signal import lfilter
    >>> heat = np.random.default_rng(0).uniform(0, 6, 200)
    >>> log = {"heat": heat, "air": 10 + lfilter([0, 0.3], [1, -0.9], heat)}
    >>> found = PlantIdentifier(outputs=["air"], inputs=["heat"]).fit(log)
    >>> system = found.make_system(input_bounds=(0, 6), Q={"air": 1}, reference={"air": 21})
    >>> system.A.round(3), system.B_u.round(3), system.offset.round(3)
    (array([[0.9]]), array([[0.3]]), array([1.]))
    """

    def __init__(
        self,
        outputs: Sequence[str],
        inputs: Sequence[str],
        disturbances: Sequence[str] | None = None,
        order: int | str = "auto",
        *,
        model: Callable[..., ControlSystem] | None = None,
        initial: Mapping[str, float] | None = None,
        real_values: Sequence[float] = (),
    ) -> None:
        self.outputs = outputs
        self.inputs = inputs
        self.disturbances = disturbances
        self.order = order
        self.model = model
        self.initial = initial
        self.real_values = real_values

    def fit(self, X: Any, y: None = None) -> Self:
        """Fit the model to the log `X`.

        Parameters
        ----------
        X : DataFrame or dict of columns
        y : ignored

        Returns
        -------
        self
        """
        with all_or_nothing(self):
            self.columns_ = outputs, inputs, disturbances = self._checked_columns()
            driving, sample_time = [*inputs, *disturbances], None
            if (self.model is None) != (self.initial is None):
                raise ValueError(
                    "model and initial go together: one builds a plant from the other."
                )
            if self.model is not None:
                sample_time = getattr(self.model(**(self.initial or {})), "sample_time", None)
            log = read_log(X, outputs, driving, sample_time)
            if len(log.rows) < MIN_ROWS:
                raise ValueError(f"The log has {len(log.rows)} rows, and {MIN_ROWS} are needed.")
            logged = np.hstack([log.outputs, log.inputs])[log.rows]
            refuse_missing_codes(logged, "The log", [*outputs, *driving], self.real_values)
            if self.model is None:
                require_identifiable(log, outputs, driving)
                order = None if self.order == "auto" else self.order
                if order is not None:
                    order = as_count(order, "order", len(outputs), MAX_ORDER)
                self.result_: Fit = fit_black_box(log, order)
            else:
                self.result_ = fit_grey_box(log, self.model, self.initial or {}, outputs, driving)
            if sample_time is None and log.clock is not None and not log.clock.counts:
                sample_time = log.clock.usual_step
            self.sample_time_ = sample_time
            self.ranges_ = {
                name: (column.min(), column.max())
                for name, column in zip(driving, log.inputs.T, strict=True)
            }
            self.parameters_, self.report_ = self.result_.parameters, self.result_.report
            self.order_ = len(self.result_.state_mean)
        return self

    def predict(self, X: Any, warmup: int = 48) -> np.ndarray:
        """A free run through the inputs of the log `X`, which sees only its first readings.

        Parameters
        ----------
        X : DataFrame or dict of columns
        warmup : int, default=48
            How many rows of readings the state is estimated from. The others may be NaN.

        Returns
        -------
        ndarray of shape (rows, n_outputs)
        """
        log = self._read(X)
        seen = log.rows[: as_count(warmup, "warmup", 0)]
        split, result = seen[-1] if len(seen) else 0, self.result_
        replay = Replay(self._plant(self.parameters_), self.columns_[0], list(self.ranges_))
        early = log.part(slice(split + 1))
        if not len(seen):
            early = early._replace(outputs=np.nan * early.outputs)
        x = replay.states(result.state_mean, early.inputs)
        A = replay.A(x.mean(0), early.inputs.mean(0))
        noise = result.process_covariance, result.measurement_noise**2, result.state_covariance
        x = x + Simulation(x, x @ replay.C.T, A, replay.C, *noise).corrections(early)
        return np.vstack([x[:-1], replay.states(x[-1], log.inputs[split:])])[log.rows] @ replay.C.T

    def score(self, X: Any, y: None = None, warmup: int = 48) -> float:
        """R² of the free run after its `warmup`, as the mean over the outputs."""
        readings = self.readings(X)[warmup:]
        if np.isnan(readings).all(0).any():
            raise ValueError(f"The log has no readings to score after its first {warmup} rows.")
        squares = np.nanmean((self.predict(X, warmup)[warmup:] - readings) ** 2, 0)
        return float(1 - np.mean(squares / np.nanvar(readings, 0)))

    def readings(self, X: Any) -> np.ndarray:
        """The outputs as the log `X` holds them, in the layout of `predict`."""
        log = self._read(X)
        return log.outputs[log.rows]

    def make_system(self, **options: Any) -> ControlSystem:
        """The fitted plant with your costs and limits, ready for a policy.

        Its first states are the outputs, and only those are `measured`. It carries the noise and
        the spread of plants that fit the log, which `DPCPolicy` and `Controller` use.

        Parameters
        ----------
        **options
            Arguments of `LinearSystem`, or further ones of your `model`. Give `integer_values` as
            a dict from input to levels. `input_bounds` default to the range in the log.

        Returns
        -------
        ControlSystem
        """
        check_is_fitted(self)
        result, plant = self.result_, self._plant(self.parameters_, **options)
        uncertainty: dict[str, Any] = {
            "plant_spread": tuple(self._plant(other, **options) for other in result.others),
            "process_noise": result.process_noise,
            "process_covariance": result.process_covariance,
            "measurement_noise": result.measurement_noise,
        }
        measured: dict[str, Any] = {"measured": tuple(self.columns_[0])}
        if type(plant) is LinearSystem:
            return IdentifiedSystem(**uncertainty, **plant.arguments | measured)
        return plant._with(**uncertainty, **measured)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the outputs."""
        check_is_fitted(self)
        return np.array(self.columns_[0], dtype=object)

    def _checked_columns(self) -> tuple[list[str], ...]:
        groups = self.outputs, self.inputs, self.disturbances
        columns = tuple([g] if isinstance(g, str) else [] if g is None else list(g) for g in groups)
        names = [name for group in columns for name in group]
        if not (columns[0] and columns[1] and len(set(names)) == len(names) <= MAX_COLUMNS):
            raise ValueError(
                f"Name at least one output and one input, at most {MAX_COLUMNS} columns in all, "
                f"and each only once. These are {names}."
            )
        return columns

    def _read(self, X: Any) -> Log:
        check_is_fitted(self)
        return read_log(X, self.columns_[0], list(self.ranges_), self.sample_time_)

    def _plant(self, parameters: Mapping[str, Any], **options: Any) -> ControlSystem:
        if self.model is not None:
            takes = inspect.signature(self.model).parameters
            takes_any = any(entry.kind is entry.VAR_KEYWORD for entry in takes.values())
            own = {name: options.pop(name) for name in list(options) if takes_any or name in takes}
            plant = self.model(**parameters, **own)
            if options and type(plant) is not LinearSystem:
                raise ValueError(f"model takes no {list(options)}. Set them where it builds.")
            return LinearSystem(**plant.arguments | options) if options else plant  # type: ignore[attr-defined]
        (outputs, inputs, disturbances), ranges = self.columns_, self.ranges_
        names = split_inputs(inputs, options)
        B_u, B_delta, E = (
            parameters["B"][:, [list(ranges).index(name) for name in group]]
            for group in (names["input_names"], names["integer_names"], disturbances)
        )
        hidden = [f"hidden {k}" for k in range(1, len(parameters["A"]) - len(outputs) + 1)]
        bounds = tuple([ranges[name][side] for name in names["input_names"]] for side in (0, 1))
        settings = {"input_bounds": bounds, "sample_time": self.sample_time_} | options | names
        signals = {name: ranges[name] for name in disturbances} | options.get("signal_ranges", {})
        settings |= {"state_names": [*outputs, *hidden], "disturbance_names": disturbances}
        settings |= {"offset": parameters["offset"], "signal_ranges": signals}
        return LinearSystem(parameters["A"], B_u, B_delta, E, **settings)
