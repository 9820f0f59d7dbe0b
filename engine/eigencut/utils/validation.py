"""Validate single arguments. Each error names the argument and its valid values."""

from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any


def is_count(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 1


def check_count(name: str, value: Any) -> None:
    if not is_count(value):
        raise ValueError(f"{name} must be a positive integer, got {value!r}.")


def check_positive(name: str, value: Any) -> None:
    if isinstance(value, bool) or not (isinstance(value, Real) and 0 < float(value) < float("inf")):
        raise ValueError(f"{name} must be a positive number, got {value!r}.")


def check_choice(name: str, value: Any, choices: Iterable[Any], otherwise: str = "") -> None:
    """Reject a `value` outside `choices`. `otherwise` names any other kind that is allowed."""
    choices = tuple(choices)
    if not (isinstance(value, str | bool | None) and value in choices):
        allowed = ", ".join(map(repr, choices)) + (f", or {otherwise}" if otherwise else "")
        raise ValueError(f"{name} must be one of {allowed}; got {value!r}.")
