"""How a class declares what a saved file holds of it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

Fields = dict[str, Any]
Upgrade = Callable[[Fields], Fields]


@dataclass(frozen=True)
class Part:
    """A saveable class. Files hold its tag, so the class is free to move or be renamed.

    Attributes
    ----------
    tag : str
        Never changed, and never used again for something else.
    path : str
        Where the class is today, as ``module:name``. It is imported when a file needs it.
    fields : str
        Attribute names between spaces: buffers, parameters and submodules too. One that ends in
        ``?`` may be absent, as may a fitted attribute, which ends in ``_``.
    upgrades : tuple of callable
        Entry ``k`` turns the fields of version ``k + 1`` into those of the next version.
    built : bool
        Whether the fields are the constructor's arguments, which the object keeps in its
        ``arguments`` mapping. Loading then calls the constructor.
    """

    tag: str
    path: str
    fields: str = ""
    upgrades: tuple[Upgrade, ...] = ()
    built: bool = False

    @property
    def version(self) -> int:
        return len(self.upgrades) + 1

    def upgraded(self, fields: Fields, version: int) -> Fields:
        """The `fields` of an older `version` as they are today."""
        if not 1 <= version <= self.version:
            raise ValueError(
                f"The file holds version {version} of {self.tag!r}, and this release reads up to "
                f"{self.version}. Upgrade ltof-gym."
            )
        for upgrade in self.upgrades[version - 1 :]:
            fields = upgrade(fields)
        return fields

    def check(self, names: Iterable[str]) -> None:
        """Raise unless `names` are the declared fields."""
        declared, present = self.fields.split(), set(names)
        missing = {name for name in declared if name[-1] not in "?_"} - present
        unknown = present - {name.removesuffix("?") for name in declared}
        faults = [
            f"{fault} {sorted(found)}"
            for fault, found in (("lacks the fields", missing), ("has unknown fields", unknown))
            if found
        ]
        if faults:
            raise ValueError(f"The part {self.tag!r} {' and '.join(faults)}.")


@dataclass(frozen=True)
class Retired:
    """The tag of a class that is gone. `convert` builds its successor from the saved fields."""

    tag: str
    convert: Callable[[Fields], Any] = lambda fields: SimpleNamespace(**fields)


def changing(
    *, rename: dict[str, str] | None = None, add: Fields | None = None, drop: str = ""
) -> Upgrade:
    """The upgrade that renames fields, adds some with these values, and drops others."""
    names, dropped = rename or {}, drop.split()
    return lambda fields: (
        (add or {})
        | {names.get(name, name): value for name, value in fields.items() if name not in dropped}
    )
