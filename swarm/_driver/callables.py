"""What identifies a call: its function's name and its arguments, spelt the same in every process."""

import contextlib
import functools
import inspect
import sys
import typing
import weakref
from collections.abc import Awaitable, Callable, Coroutine
from decimal import Decimal
from types import MethodType
from typing import Any

from msgspec import Struct

from swarm._driver.context import declared_cost, dollars
from swarm._model.annotations import LOOSE, codec_for, codec_given, resolve
from swarm._model.classes import Record
from swarm._model.codecs import SCALARS, TYPE, Codec, Misfit, Unstorable, each, in_order, too_deep
from swarm._model.errors import Fail
from swarm._model.plain import pack


class Request(Struct):
    """A call, ready to be matched or made."""

    name: str
    arguments: Any  # [args, kwargs] as plain data; with the name, this is what a record must match
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    returns: Codec
    is_async: bool
    once: bool = False
    worst: Decimal | None = None

    @property
    def origin(self) -> object:
        """Tells functions of one name apart, within one process."""
        return getattr(self.function, "__module__", None)

    def arguments_changed(self, room: int) -> bool:
        if SCALARS.issuperset(map(type, (*self.args, *self.kwargs.values()))):
            return False
        try:
            return pack(self.arguments) != pack([each(canonical, self.args, room), canonical(self.kwargs, room)])
        except Misfit:
            return True


class _Generic(Struct):
    """A result whose type each call settles, as in `def ask(prompt: str, kind: type[T]) -> T`."""

    annotation: Any
    givers: dict[str, Any]  # each parameter annotated type[T], and its T
    selves: list[Any]  # the variables that stand for the class of a method's owner

    def codec(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], scope: Any) -> Codec:
        bound = inspect.signature(function).bind(*args, **kwargs)
        bound.apply_defaults()
        variables = {variable: bound.arguments[name] for name, variable in self.givers.items()}
        if (owner := getattr(function, "__self__", None)) is not None:
            variables |= dict.fromkeys(self.selves, owner if isinstance(owner, type) else type(owner))
        return codec_given(self.annotation, variables, scope)


_known: weakref.WeakKeyDictionary[Any, tuple[str, Codec | _Generic, bool]] = weakref.WeakKeyDictionary()


def request_for(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], scope: Any, room: int, *, once: bool
) -> Request:
    worst = declared_cost(function)
    while isinstance(function, functools.partial):  # its arguments are part of the match
        args, kwargs = (*function.args, *args), {**function.keywords, **kwargs}
        function = function.func
        worst = declared_cost(function) if worst is None else worst
    target = function.__func__ if type(function) is MethodType else function
    try:
        name, returns, is_async = _known[target]
    except (KeyError, TypeError):
        name, returns, is_async = described = _describe(function, scope)
        with contextlib.suppress(TypeError):
            _known[target] = described
    try:
        if isinstance(returns, _Generic):
            returns = returns.codec(function, args, kwargs, scope)
        if isinstance(returns, Unstorable):
            returns.load(None)
    except Misfit as misfit:
        raise Fail(f"{name} was not called: {misfit.describe('its result')}") from None
    try:
        arguments: Any = [each(canonical, args, room), canonical(kwargs, room) if kwargs else {}]
    except Misfit as misfit:
        raise Fail(
            f"the call of {name} cannot be matched to its record: {misfit.describe('argument')}. Reach such things "
            "through self, a closure or swarm.resources()"
        ) from None
    if worst is not None:
        worst = dollars(worst(*args, **kwargs) if callable(worst) else worst, f"the max_cost of {name}")
    return Request(name, arguments, function, args, kwargs, returns, is_async, once, worst)


def name_of(function: Any) -> str:
    """Not its module, which differs between `python app.py`, `swarm run app.py:app` and an edited copy of the file."""
    name = getattr(function, "__qualname__", None)  # a proxy answers with another proxy
    return (name if isinstance(name, str) else type(function).__qualname__).rpartition("<locals>.")[2]


def _describe(function: Any, scope: Any) -> tuple[str, Codec | _Generic, bool]:
    if not callable(function):
        if inspect.iscoroutine(function):
            function.close()
        raise Fail("pass the function and its arguments, as in step.call(fetch, url), not step.call(fetch(url))")
    body = function if inspect.isroutine(function) or isinstance(function, type) else function.__call__
    name = name_of(function)
    if name == "<lambda>":
        raise Fail("a lambda cannot be a call: what it captures is no part of the match. Use a def, with arguments")
    try:
        annotation = function if isinstance(function, type) else inspect.signature(body).return_annotation
    except (TypeError, ValueError):
        annotation = Any
    try:
        local = {**scope, **sys._getframe(3).f_locals} if isinstance(annotation, str) else scope
        annotation = resolve(annotation, body, local)
        if typing.get_origin(annotation) in (Awaitable, Coroutine):  # a plain wrapper around an async function
            annotation = (Any, *typing.get_args(annotation))[-1]
        returns = _generic(annotation, body, local) or codec_for(annotation, scope=scope)
    except Misfit as misfit:
        raise Fail(f"{name} was not called: {misfit.describe('its result')}") from None
    return name, returns, inspect.iscoroutinefunction(body)


def _generic(annotation: Any, body: Any, scope: Any) -> _Generic | None:
    def variables(part: Any) -> list[Any]:
        if isinstance(part, typing.TypeVar) or part is typing.Self:
            return [part]
        return [variable for arg in typing.get_args(part) for variable in variables(arg)]

    if not (unknown := variables(annotation)):
        return None
    givers = {}
    for name, parameter in inspect.signature(body).parameters.items():
        with contextlib.suppress(Misfit):
            hint = resolve(parameter.annotation, body, scope)
            if typing.get_origin(hint) is type and (*typing.get_args(hint), None)[0] in unknown:
                givers[name] = typing.get_args(hint)[0]
    owner = getattr(body, "__func__", None)
    if owner is not None and typing.Self not in unknown:  # `cls: type[T]) -> T`, as Self was spelt before 3.11
        first = next(iter(inspect.signature(owner).parameters.values())).annotation
        with contextlib.suppress(Misfit):
            selves = [variable for variable in variables(resolve(first, body, scope)) if variable in unknown]
            return _Generic(annotation, givers, selves)
    return _Generic(annotation, givers, [typing.Self] if typing.Self in unknown else [])


def canonical(value: Any, room: int) -> Any:
    """Plain data for an argument. Equal dicts and sets give the same data, whatever their order."""
    kind = type(value)
    if kind in SCALARS:
        return value
    if room <= 0:
        raise too_deep()
    if kind is list or kind is tuple:
        return each(canonical, value, room - 1)
    if isinstance(value, set | frozenset):
        return in_order(each(canonical, value, room - 1))
    if isinstance(value, dict):
        pairs = [(canonical(key, room - 1), canonical(item, room - 1)) for key, item in value.items()]
        if all(type(key) is str for key, _ in pairs):
            return dict(sorted(pairs, key=lambda pair: pair[0]))
        return sorted(map(list, pairs), key=pack)
    if isinstance(value, type):  # such as the class of a model's structured output
        return {TYPE: "type", "name": value.__name__}
    codec = codec_for(kind, loose=True)
    if isinstance(codec, Record):
        return {TYPE: codec.name, **canonical(codec.values(value), room)}
    return None if type(value).__name__ == "UnsetType" else LOOSE.dump(value, room)
