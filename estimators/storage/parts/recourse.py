"""The saveable parts that decide a first stage whose recourse is solved."""

from estimators.storage.schema import Part, Retired

PACKAGE = "estimators.feasibility.decomposition"

PARTS: list[Part | Retired] = [
    Part("recourse", "estimators.methods.recourse:Recourse"),
    Part("plan_guess", "estimators.methods.recourse:PlanGuess", "summary regression n_unknown"),
    Part("benders", f"{PACKAGE}.layer:Benders", "scenarios plans"),
    Part(
        "benders_layer",
        f"{PACKAGE}.layer:BendersLayer",
        "problem known placeholder applies method library route gap",
    ),
    Part("l_shaped", f"{PACKAGE}.l_shaped:LShaped", "problem sizes shocks support"),
    Part(
        "plan_library",
        f"{PACKAGE}.library:PlanLibrary",
        "plans guesses weights offset sizes radius",
    ),
]
