"""The saveable parts of the integer search and our compiled solvers."""

from estimators.storage.schema import Part, Retired

PARTS: list[Part | Retired] = [
    Part("integer_repair", "estimators.feasibility.integer:Repair"),
    Part(
        "integer_repair_layer",
        "estimators.feasibility.integer:RepairLayer",
        "relaxation box rounding problem known placeholder applies integers order least most "
        "centre scale exact program",
    ),
    Part("search", "estimators.feasibility.search.layer:Search", "budget"),
    Part(
        "search_layer",
        "estimators.feasibility.search.layer:SearchLayer",
        "relaxation box rounding problem known placeholder applies integers order least most "
        "centre scale cost program budget_is_set budget",
    ),
    Part(
        "search_pieces",
        "estimators.feasibility.search.pieces:Pieces",
        "rows slopes shape base growth least",
    ),
    Part(
        "search_program",
        "estimators.feasibility.search.program:SearchProgram",
        "lower upper pieces rows n_equalities n_constraints stretches first_slopes steps tableau",
    ),
    Part("search_rows", "estimators.feasibility.search.rows:Rows", "matrix offset slope variation"),
    Part(
        "tableau",
        "ltof_gym.solvers.native.tableau:Tableau",
        "sizes far units nudge work_per_pivot matrix tableau integer basic nonbasic",
    ),
    Part("guided", "estimators.methods.guided:Guided"),
    Part("rounded_network", "estimators.methods.rounded:RoundedNetwork", "relaxed correction"),
    Part("rounded", "estimators.methods.rounded:Rounded"),
    Part(
        "faces",
        "ltof_gym.solvers.native.active_set:Faces",
        "matrix offset slope gram moves tolerance rank",
    ),
    Part(
        "few_rows",
        "ltof_gym.solvers.native.few_rows:FewRows",
        "matrix n_equalities offset slope scale bounds tolerance",
    ),
    Part("linear_constraints", "ltof_gym.structure:LinearConstraints", "matrix offset slope"),
    Part("quadratic_cost", "ltof_gym.structure:QuadraticCost", "hessian offset slope"),
]
