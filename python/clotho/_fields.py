"""As much of pydantic as a config needs, for an interpreter that does not have it."""

import copy
import operator
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from pathlib import PurePath
from types import UnionType
from typing import Any, ClassVar, Literal, Union, get_args, get_origin, get_type_hints

BOUNDS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}


@dataclass(frozen=True)
class FieldInfo:
    default: Any
    default_factory: Callable[[], Any] | None
    bounds: dict[str, float]
    description: str | None = None


def Field(default: Any = ..., *, default_factory: Callable[[], Any] | None = None, **more: Any) -> Any:
    """A default, with bounds (`ge`, `gt`, `le`, `lt`) and notes such as `description`."""
    bounds = {name: more[name] for name in BOUNDS if name in more}
    return FieldInfo(default, default_factory, bounds, more.get("description"))


class Model:
    """Its annotated attributes are fields, which are checked. Others are kept as they are given."""

    def __init__(self, **given: Any) -> None:
        self.model_fields_set = set(given)
        self.model_extra = dict(given)
        for name, kind in get_type_hints(type(self)).items():
            if name.startswith("_") or ClassVar in (kind, get_origin(kind)):
                continue
            try:
                setattr(self, name, checked(self.model_extra.pop(name, ...), kind, getattr(self, name, ...)))
            except ValueError as error:
                raise ValueError(f"{name} {error}") from None
        vars(self).update(self.model_extra)

    def model_dump(self) -> dict[str, Any]:
        own = ("_", "model_fields_set", "model_extra")
        return {name: value for name, value in vars(self).items() if not name.startswith(own)}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.model_dump()})"


def type_name(kind: Any) -> str:
    return kind.__name__ if type(kind) is type else str(kind).replace("typing.", "")


def declared(cls: type) -> dict[str, tuple[Any, str | None]]:
    """Each field's type and description, whether or not the class is pydantic's."""
    if fields := getattr(cls, "model_fields", None):
        return {name: (field.annotation, field.description) for name, field in fields.items()}
    kinds = get_type_hints(cls).items()
    return {name: (kind, getattr(getattr(cls, name, None), "description", None)) for name, kind in kinds}


def checked(value: Any, kind: Any, default: Any) -> Any:
    """`...` is a value or a default that was not given."""
    field = default if isinstance(default, FieldInfo) else FieldInfo(default, None, {})
    if value is ... and field.default_factory:
        return field.default_factory()
    if value is ... and field.default is ...:
        raise ValueError("has no default; give it a value")
    if value is ...:
        return copy.deepcopy(field.default)
    try:
        value = converted(value, kind)
    except (TypeError, ValueError):
        raise ValueError(f"is {value!r}; it must be {type_name(kind)}") from None
    for name, bound in field.bounds.items():
        if value is not None and not getattr(operator, name)(value, bound):
            raise ValueError(f"is {value!r}; it must be {BOUNDS[name]} {bound}")
    return value


def converted(value: Any, kind: Any) -> Any:
    origin, inner = get_origin(kind) or kind, get_args(kind)
    if origin in (Union, UnionType):
        for option in sorted(inner, key=lambda option: option is not type(value)):
            try:
                return converted(value, option)
            except (TypeError, ValueError):
                continue
    elif origin is Literal:
        return inner[inner.index(value)]
    elif origin is Any or not isinstance(origin, type):
        return value
    elif origin in (list, set, tuple) and isinstance(value, list | set | tuple):
        is_uniform = inner and (origin is not tuple or inner[-1] is ...)
        return origin(converted(part, inner[0]) if is_uniform else part for part in value)
    elif origin is dict and inner and isinstance(value, dict):
        return {converted(key, inner[0]): converted(part, inner[1]) for key, part in value.items()}
    elif origin in (int, float, str) and type(value) in (int, float, str):
        if origin is not int or float(value).is_integer():
            return origin(value)
    elif isinstance(value, origin) and (origin is not int or not isinstance(value, bool)):
        return value
    elif issubclass(origin, Enum | PurePath):
        return origin(value)
    raise TypeError
