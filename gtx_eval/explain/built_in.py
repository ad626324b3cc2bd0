"""A built-in method with arguments."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TypeIs

from gtx_eval.explain.baselines import BASELINE_NAMES, replace_baselines
from gtx_eval.explain.budget import AttributionBudget
from gtx_eval.explain.problem import Problem
from gtx_eval.explain.registry import METHODS, Method
lazy from hub_datasets.errors import InvalidInputError

type ArgumentValue = int | float | str


def _is_number(value: object) -> TypeIs[int | float]:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


@dataclass(frozen=True)
class _Constraint:
    description: str
    is_satisfied: Callable[[object], bool]


def _make_integer_constraint(minimum: int) -> _Constraint:
    return _Constraint(f"an integer of at least {minimum}", lambda value: type(value) is int and value >= minimum)


_NON_NEGATIVE = _Constraint("a number of at least 0", lambda value: _is_number(value) and value >= 0)
_CONSTRAINTS = {
    "steps": _make_integer_constraint(2),
    "max_steps": _make_integer_constraint(2),
    "perturbations": _make_integer_constraint(1),
    "masks": _make_integer_constraint(4),
    "cells": _make_integer_constraint(2),
    "ablations": _make_integer_constraint(4),
    "iterations": _make_integer_constraint(1),
    "noise": _NON_NEGATIVE,
    "penalty": _NON_NEGATIVE,
    "sparsity": _NON_NEGATIVE,
    "smoothness": _NON_NEGATIVE,
    "baseline": _Constraint(
        f"a number or one of {', '.join(map(repr, BASELINE_NAMES))}",
        lambda value: _is_number(value) or (isinstance(value, str) and value in BASELINE_NAMES),
    ),
    "layer": _Constraint("the dotted name of a submodule", lambda value: isinstance(value, str) and bool(value)),
}


@dataclass(frozen=True, init=False)
class BuiltInMethod:
    """A key of `METHODS` with arguments. It is hashable and picklable, and the order of its arguments is irrelevant.

    Args:
        name: The method's name.
        arguments: Values of the method's `budget_fields` and `arguments`, as a mapping or as pairs.

    Raises:
        InvalidInputError: The name or an argument is unknown, or a value is out of range.

    Example:
        >>> str(BuiltInMethod("intg", {"steps": 50, "baseline": "zero"}))
        "intg(baseline='zero', steps=50)"
    """

    name: str
    arguments: tuple[tuple[str, ArgumentValue], ...]

    def __init__(
        self, name: str, arguments: Mapping[str, ArgumentValue] | Iterable[tuple[str, ArgumentValue]] = ()
    ) -> None:
        if name not in METHODS:
            raise InvalidInputError(f"`method` must be a callable or one of {', '.join(METHODS)}, got {name!r}.")
        object.__setattr__(self, "name", name)
        object.__setattr__(self, "arguments", tuple(sorted(dict(arguments).items())))
        valid_keys = (*self.definition.budget_fields, *self.definition.arguments)
        for key, value in self.arguments:
            if key not in valid_keys:
                expected = f"only {', '.join(valid_keys)}" if valid_keys else "no arguments"
                raise InvalidInputError(f"method {name} takes {expected}, got {key!r}.")
            if not _CONSTRAINTS[key].is_satisfied(value):
                raise InvalidInputError(f"`{key}` of {name} must be {_CONSTRAINTS[key].description}, got {value!r}.")

    def __str__(self) -> str:
        if not self.arguments:
            return self.name
        return f"{self.name}({', '.join(f'{key}={value!r}' for key, value in self.arguments)})"

    @property
    def definition(self) -> Method:
        """The method's entry in `METHODS`."""
        return METHODS[self.name]

    def resolve_arguments(self, budget: AttributionBudget) -> dict[str, ArgumentValue]:
        """Return the values that identify a result: the arguments, and the other fields of `budget` that it reads."""
        return {key: getattr(budget, key) for key in self.definition.budget_fields} | dict(self.arguments)

    def configure_budget(self, budget: AttributionBudget) -> AttributionBudget:
        """Return `budget` with the fields that the arguments set."""
        fields = self.definition.budget_fields
        return replace(budget, **{key: int(value) for key, value in self.arguments if key in fields})

    def configure_problem(self, problem: Problem) -> Problem:
        """Return `problem` with the baselines that the arguments set."""
        return replace_baselines(problem, dict(self.arguments).get("baseline", "default"))

    def bind_arguments(self) -> Method:
        """Return the definition, with the arguments of neither the budget nor the problem bound to `explain`."""
        other_keys = (*self.definition.budget_fields, "baseline")
        keywords = {key: value for key, value in self.arguments if key not in other_keys}
        return replace(self.definition, explain=functools.partial(self.definition.explain, **keywords))


def to_built_in_method(method: object) -> BuiltInMethod | None:
    """Convert a built-in method's name to a `BuiltInMethod`, and keep one as it is. Return None for a user's method."""
    if isinstance(method, str):
        return BuiltInMethod(method)
    return method if isinstance(method, BuiltInMethod) else None
