"""The saveable parts of solvers and MPC."""

from estimators.storage.schema import Part, Retired, changing

PARTS: list[Part | Retired] = [
    Part(
        "mpc_policy",
        "estimators.control.baselines.mpc:MPCPolicy",
        "system horizon relax gap time_limit terminal_bounds n_jobs n_features_in_ controller_ "
        "exact_ fit_seconds_ feature_names_in_ _labels?",
        (changing(add={"gap": 1e-6}),),
    ),
    Part(
        "mpc_controller",
        "ltof_gym.control.mpc.controller:RecedingHorizon",
        "system horizon n_inputs terminal_bounds relax seconds gap names?",
        (changing(add={"gap": 1e-6}, drop="is_linear remembers"),),
    ),
]
