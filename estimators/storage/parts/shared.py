"""The saveable parts of the training and runtime that both halves share."""

from estimators.storage.schema import Part, Retired

PARTS: list[Part | Retired] = [
    Part("history", "estimators.training.loop:History", "epochs interrupted"),
    Part("report", "estimators.training.report:Report", "entries"),
    Part("runner", "estimators.runtime.runner:Runner", "module n_inputs"),
    Part("mlp", "estimators.training.networks:MLP", "body head skip"),
    Part("standardize", "estimators.training.networks:Standardize", "centre scale"),
]
