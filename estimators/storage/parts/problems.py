"""The saveable parts of problems."""

from estimators.storage.schema import Part, Retired

PARTS: list[Part | Retired] = [
    Part("tape_formula", "ltof_gym.problems.cvxpy_model.formula:Formula", "tape form"),
    Part("cvxpy_layout", "ltof_gym.problems.cvxpy_model.layout:Layout", "shapes"),
    Part(
        "cvxpy_model",
        "ltof_gym.problems.cvxpy_model.model:Model",
        "tape cost inequalities equalities lower upper integrality",
    ),
    Part(
        "cvxpy_problem",
        "ltof_gym.problems.cvxpy_model.problem:CvxpyProblem",
        "model variables parameters convex parameter_bounds declared_recourse n_variables "
        "n_parameters lower upper integrality linear_equalities linear_inequalities "
        "quadratic_cost maximize violation_price n_known? variable_names parameter_names",
    ),
    Part(
        "first_stage",
        "ltof_gym.problems.cvxpy_model.problem:FirstStage",
        "whole columns completion model variables parameters convex parameter_bounds "
        "declared_recourse n_variables n_parameters lower upper integrality linear_equalities "
        "linear_inequalities quadratic_cost maximize violation_price n_known? variable_names "
        "parameter_names",
    ),
    Part(
        "tape_node",
        "ltof_gym.problems.cvxpy_model.tape:Node",
        "operation arguments size settings start",
    ),
    Part("tape", "ltof_gym.problems.cvxpy_model.tape:Tape", "n_variables n_parameters nodes"),
    Part(
        "nonconvex_qp",
        "ltof_gym.problems.nonconvex_qp:NonconvexQP",
        "Q zeta A G b h n_variables n_parameters lower upper integrality linear_equalities "
        "linear_inequalities quadratic_cost maximize violation_price n_known? variable_names "
        "parameter_names",
    ),
    Part(
        "portfolio",
        "ltof_gym.problems.portfolio:Portfolio",
        "covariance risk_aversion n_variables n_parameters lower upper integrality "
        "linear_equalities linear_inequalities quadratic_cost maximize violation_price n_known? "
        "variable_names parameter_names",
    ),
]
