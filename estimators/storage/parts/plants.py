"""The saveable parts of plants and their safety step."""

from estimators.storage.schema import Part, Retired

PARTS: list[Part | Retired] = [
    Part(
        "solved_safety",
        "estimators.control.safety.solved:SolvedSafety",
        "room scale decoder face_sizes fixed_rows curvature is_binary owner reached push",
    ),
    Part("flagged_policy", "estimators.control.safety.tabulated:Flagged", "policy room"),
    Part(
        "state_slack",
        "estimators.control.safety.tabulated:Room",
        "sides offsets from_signals system layout varies",
    ),
    Part(
        "tabulated_safety",
        "estimators.control.safety.tabulated:Tabulated",
        "matrix limit_scale input_scale combinations effect checks thresholds distance retreat "
        "floors0 ceilings0 floors1 ceilings1 policy room limited",
    ),
    Part(
        "action_set",
        "ltof_gym.systems.actions:ActionSet",
        "names n_inputs levels inputs lowest highest lower upper table midpoints on_threshold "
        "lowest_on ramp_limits switching_cost min_on min_off has_ramps has_dwell "
        "has_switching_cost memory_names",
    ),
    Part(
        "building",
        "ltof_gym.systems.building:Building",
        "A B_u B_delta E B offset integer_values state_names input_names integer_names "
        "disturbance_names has_named_disturbances action_names actions price_names signal_names "
        "reference lower upper Q P R rho action_weight linear_cost consumption price_selector "
        "violation_price signal_ranges sample_time transition persistence",
    ),
    Part(
        "linear_system",
        "ltof_gym.systems.linear:LinearSystem",
        "A B_u B_delta E B offset integer_values state_names input_names integer_names "
        "disturbance_names has_named_disturbances action_names actions price_names signal_names "
        "reference lower upper Q P R rho action_weight linear_cost consumption price_selector "
        "violation_price signal_ranges sample_time transition",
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
