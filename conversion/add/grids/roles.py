"""Inference of the role of each array."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from conversion.tables import match_column_name, normalize_column_name
from hub_datasets.errors import InvalidInputError

_DEFAULT_NAMES = {
    "patches": ("patches", "x", "inputs"),
    "targets": ("targets", "target", "y"),
    "valid": ("valid", "validity"),
    "domain": ("domain", "domains", "region", "regions"),
    "group": ("group", "groups"),
    "split": ("split", "splits", "subset", "partition"),
    "channels": ("channels", "channel_names", "feature_names"),
    "reference": ("reference",),
}


@dataclass(frozen=True, kw_only=True)
class ArrayRoles:
    """The arrays of one set by role.

    Attributes:
        values: The array of each role that has one.
        names: For each of those roles, the array's name, or "an argument".
        unassigned: The arrays without a role, by name.
    """

    values: dict[str, object]
    names: dict[str, str]
    unassigned: dict[str, object]


def assign_roles(
    arrays: Mapping[str, object], arguments: Mapping[str, object], ignored_roles: Collection[str]
) -> ArrayRoles:
    """Assign each role its argument, the array that the argument names, or the array with a default name.

    The array of one of `ignored_roles` is not used at all.
    """
    roles = ArrayRoles(values={}, names={}, unassigned=dict(arrays))
    for role, default_names in _DEFAULT_NAMES.items():
        argument = arguments.get(role)
        if argument is None:
            argument = _find_default_array(default_names, roles.unassigned)
        if isinstance(argument, str):
            name = match_column_name(argument, list(arrays), noun="array")
            roles.values[role] = arrays[name]
            roles.names[role] = name
            roles.unassigned.pop(name, None)
        elif argument is not None:
            roles.values[role] = argument
            roles.names[role] = "an argument"
    for role in ignored_roles:
        roles.values.pop(role, None)
        roles.names.pop(role, None)
    if "targets" not in roles.values:
        raise InvalidInputError(
            f"nothing says what to predict: pass `targets` (--target). The arrays are {', '.join(arrays)}."
        )
    return roles


def _find_default_array(default_names: tuple[str, ...], arrays: Mapping[str, object]) -> str | None:
    for default_name in default_names:
        for name in arrays:
            if normalize_column_name(name) == normalize_column_name(default_name):
                return name
    return None
