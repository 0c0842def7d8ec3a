"""The saveable parts of plants and their safety step."""

from types import SimpleNamespace

import numpy as np

from estimators.storage.schema import Fields, Part, Retired
from ltof_gym.systems.linear import linear_arguments


def _without_start_costs(fields: Fields) -> Fields:
    return fields | dict.fromkeys(("start_cost", "stop_cost"), np.zeros(len(fields["levels"])))


def _as_arguments(fields: Fields) -> Fields:
    inputs = fields["actions"].inputs
    bounds = (inputs.lower, inputs.upper)
    return linear_arguments(SimpleNamespace(**fields, measured=None, _input_bounds=bounds))


PARTS: list[Part | Retired] = [
    Part(
        "safeguarded_policy", "estimators.control.safety.step:Safeguarded", "policy limits layout"
    ),
    Part(
        "safety_limits",
        "estimators.control.safety.limits:StepLimits",
        "system scales prices action_scale",
    ),
    Part(
        "solved_safety",
        "estimators.control.safety.released:SolvedSafety",
        "room scale decoder face_sizes fixed_rows curvature is_binary owner reached push",
    ),
    Part("flagged_policy", "estimators.control.safety.released:Flagged", "policy room"),
    Part(
        "state_slack",
        "estimators.control.safety.released:StateSlack",
        "sides offsets from_signals system layout varies",
    ),
    Part(
        "tabulated_safety",
        "estimators.control.safety.released:Tabulated",
        "matrix limit_scale input_scale combinations effect checks thresholds distance retreat "
        "floors0 ceilings0 floors1 ceilings1 policy room limited",
    ),
    Part(
        "action_set",
        "ltof_gym.systems.actions:ActionSet",
        "names n_inputs levels inputs lowest highest lower upper table midpoints on_threshold "
        "lowest_on ramp_limits switching_cost min_on min_off has_ramps has_dwell "
        "has_switching_cost memory_names start_cost stop_cost",
        (_without_start_costs,),
    ),
    Part(
        "building",
        "ltof_gym.systems.building:Building",
        "persistence",
        (lambda fields: {"persistence": fields["persistence"]},),
        built=True,
    ),
    Part(
        "linear_system",
        "ltof_gym.systems.linear:LinearSystem",
        "A B_u B_delta E offset state_names input_names integer_names disturbance_names "
        "integer_values Q R rho P reference state_bounds input_bounds input_constraints prices "
        "linear_cost switching_cost start_cost stop_cost ramp_limits min_on min_off "
        "violation_price signal_ranges measured sample_time",
        (_as_arguments,),
        built=True,
    ),
    Part(
        "observation_layout",
        "ltof_gym.systems.observation:ObservationLayout",
        "horizon n_states n_signals n_disturbances names size",
    ),
    Part(
        "input_polytope",
        "ltof_gym.systems.polytope:InputPolytope",
        "G h lower upper center center_slack",
    ),
    Part("scheduled_vector", "ltof_gym.systems.signals:Scheduled", "selector varies offset fixed"),
]
