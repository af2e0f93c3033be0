"""Checks that JSON from another machine has the shape that is expected of it."""

from collections.abc import Callable
from typing import Any

Shape = Any
"""A type, a test, [shape] for a list, or a dict of shapes, in which `str` stands for any key.

A key that is absent counts as null.
"""


def fits(value: Any, shape: Shape) -> bool:
    if isinstance(shape, type):
        return isinstance(value, shape)
    if isinstance(shape, list):
        return isinstance(value, list) and all(fits(each, shape[0]) for each in value)
    if not isinstance(shape, dict):
        return bool(shape(value))
    if not isinstance(value, dict):
        return False
    if str in shape:
        return all(fits(each, shape[str]) for each in value.values())
    return all(fits(value.get(key), shape[key]) for key in shape)


def or_none(shape: Shape) -> Callable[[Any], bool]:
    return lambda value: value is None or fits(value, shape)


def is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**48
