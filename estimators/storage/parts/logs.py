"""The saveable parts of identified plants and running controllers."""

from estimators.storage.schema import Part, Retired

PARTS: list[Part | Retired] = []
