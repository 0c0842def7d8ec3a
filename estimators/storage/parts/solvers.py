"""The saveable parts of solvers and MPC."""

from estimators.storage.schema import Part, Retired

PARTS: list[Part | Retired] = [
    Part(
        "mpc_policy",
        "estimators.control.baselines.mpc:MPCPolicy",
        "system horizon relax time_limit terminal_bounds n_jobs n_features_in_ controller_ "
        "exact_ fit_seconds_ feature_names_in_ _labels?",
    ),
    Part(
        "mpc_controller",
        "ltof_gym.control.mpc.controller:RecedingHorizon",
        "system horizon n_inputs is_linear terminal_bounds remembers relax seconds names?",
    ),
]
