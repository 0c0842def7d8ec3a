"""The saveable parts of identified plants and running controllers."""

from estimators.storage.parts import plants
from estimators.storage.schema import Part, Retired

_LINEAR = next(p.fields for p in plants.PARTS if isinstance(p, Part) and p.tag == "linear_system")

PARTS: list[Part | Retired] = [
    Part(
        "controller",
        "estimators.control.controller:Controller",
        "policy matrices state estimate codes",
    ),
    Part(
        "plant_identifier",
        "estimators.control.identifier:PlantIdentifier",
        "outputs inputs disturbances order model initial real_values columns_ result_ "
        "sample_time_ ranges_ parameters_ report_ order_ fit_seconds_",
    ),
    Part(
        "identification",
        "estimators.control.identification.fits:Fit",
        "parameters others report state_mean state_covariance process_noise process_covariance "
        "measurement_noise",
    ),
    Part(
        "identified_system",
        "estimators.control.identification.identified:IdentifiedSystem",
        f"{_LINEAR} plant_spread process_noise process_covariance measurement_noise",
        built=True,
    ),
]
