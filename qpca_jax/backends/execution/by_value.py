"""Pickle a script's functions and classes by value, with either version of cloudpickle.

Their bytecode would crash another Python. There it is compiled again, or taken from the running
script. Their globals, closures and attributes are data, which stay as they were.
"""

import dataclasses
import dis
import importlib.util
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial, reduce
from itertools import dropwhile
from pathlib import Path
from types import CodeType, FunctionType, NoneType
from typing import IO, Any, NoReturn

import cloudpickle
import equinox as eqx
import pennylane as qp

_PROLOGUE = ("COPY_FREE_VARS", "MAKE_CELL", "RETURN_GENERATOR", "POP_TOP")


class Pickler(cloudpickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if type(obj).__module__ == "dataclasses":
            # cloudpickle 2 copies this module's sentinels, which leaves a dataclass without fields.
            for name in (name for name, value in vars(dataclasses).items() if value is obj):
                return getattr, (dataclasses, name)
        # Braket pins cloudpickle 2, which finds nothing by name on Python 3.14 and copies it all.
        if isinstance(obj, FunctionType | type) and _is_importable(obj):
            return NotImplemented
        if isinstance(obj, FunctionType) and obj.__name__ == "__annotate__":
            return NoneType, ()  # It holds a class's whole namespace, and version 3 drops it too.
        if isinstance(obj, FunctionType):
            return self._dynamic_function_reduce(obj)
        recipe: Any = super().reducer_override(obj)
        if isinstance(obj, type) and issubclass(obj, eqx.Module):
            _, _, _, namespace, *_ = recipe[1]
            namespace.update(_fields(obj))
        return recipe


def _fields(module: type[eqx.Module]) -> dict[str, Any]:
    """Declare a module's fields. Equinox reads them once, when the empty class is made."""
    fields = {
        field.name: dataclasses.field(kw_only=True, metadata=dict(field.metadata))
        for field in dataclasses.fields(module)
    }
    return fields | {"__annotations__": dict.fromkeys(fields, object)}


def _is_importable(thing: FunctionType | type) -> bool:
    path, module = thing.__qualname__.split("."), thing.__module__
    found = reduce(lambda owner, name: getattr(owner, name, None), path, sys.modules.get(module))
    copied = {"__main__", *cloudpickle.list_registry_pickle_by_value()}
    return found is thing and not any(f"{module}.".startswith(f"{name}.") for name in copied)


@dataclasses.dataclass(eq=False)
class _ForeignCode:
    """Another Python's code. It also stands in for a function whose source is not found."""

    name: str
    arguments: tuple[str, ...]
    free_variables: tuple[str, ...]
    line: int

    def is_like(self, code: CodeType) -> bool:
        now = code.co_qualname, code.co_varnames[: code.co_argcount], code.co_freevars
        return now == (self.name, self.arguments, self.free_variables)

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ValueError(
            f"This was pickled under another version of Python, and the source of {self.name} was "
            "not found. Define or import your circuit, with the functions and classes that it "
            "uses, under their old names. Then load the pickle again."
        )


def is_python_314(bytecode: bytes) -> bool:
    """Tell whether both this Python and some code's are 3.14. Earlier ones number RESUME apart."""
    names = dropwhile(_PROLOGUE.__contains__, (dis.opname[op] for op in bytecode[::2]))
    return sys.version_info[:2] == (3, 14) and next(names, None) == "RESUME"


class Unpickler(pickle.Unpickler):
    """Reads what cloudpickle wrote. `is_native` tells whether this Python can run some bytecode."""

    def __init__(self, file: IO[bytes], is_native: Callable[[bytes], bool]) -> None:
        super().__init__(file)
        self._is_native = is_native
        self._is_foreign = False

    def find_class(self, module: str, name: str) -> Any:
        if not module.startswith("cloudpickle."):
            return super().find_class(module, name)
        # cloudpickle 3 writes some names that version 2 lacks, or has in another module.
        if name == "_get_dataclass_field_type_sentinel":
            return partial(getattr, dataclasses)
        if name.endswith("_setstate"):
            module = "cloudpickle.cloudpickle_fast"
        found = super().find_class(module, name)
        wrappers = {
            "_builtin_type": lambda kind: self._code if kind == "CodeType" else found(kind),
            "_make_function": partial(_make_function, found),
            "_function_setstate": lambda f, state: isinstance(f, _ForeignCode) or found(f, state),
            "_class_setstate": partial(self._fill_class, found),
        }
        return wrappers.get(name, found)

    def _code(self, *fields: Any) -> CodeType | _ForeignCode:
        n_arguments, *_, bytecode, _, _, variables = fields[:10]
        if self._is_native(bytecode):
            return CodeType(*fields)
        self._is_foreign = True
        name, line, _, _, free_variables = fields[12:17]
        return _ForeignCode(name, variables[:n_arguments], free_variables, line)

    def _fill_class(self, fill: Callable[..., Any], kind: type, state: Any) -> Any:
        """Prefer the running script's methods. Those of a data class have no source."""
        attributes, slots = state
        running = getattr(sys.modules["__main__"], kind.__name__, None)
        if self._is_foreign and isinstance(running, type):
            attributes = attributes | {
                name: method
                for name, method in vars(running).items()
                if isinstance(method, FunctionType | classmethod | staticmethod)
            }
        return fill(kind, (attributes, slots))


def _make_function(make: Callable[..., Any], code: Any, scope: dict[str, Any], *rest: Any) -> Any:
    if isinstance(code, _ForeignCode):
        code = _compiled_again(code, scope)
    return code if isinstance(code, _ForeignCode) else make(code, scope, *rest)


def _compiled_again(old: _ForeignCode, scope: dict[str, Any]) -> CodeType | _ForeignCode:
    for source in _sources(scope):
        alike = list(filter(old.is_like, _nested(source)))
        if len(alike) > 1:  # Lambdas share a name.
            alike = [code for code in alike if code.co_firstlineno == old.line]
        if len(alike) == 1:
            return alike[0]
    return old


def _sources(scope: dict[str, Any]) -> Iterator[list[CodeType]]:
    """Yield the code of the old file, of the module as it is now, and of the script's functions."""
    files = [scope.get("__file__")]
    with suppress(ImportError, KeyError, ValueError):
        files.append(getattr(importlib.util.find_spec(scope["__name__"]), "origin", None))
    for name in filter(None, files):
        with suppress(OSError, SyntaxError):
            yield [compile(Path(name).read_bytes(), name, "exec", dont_inherit=True)]
    # A QNode has taken the name of its function.
    things = vars(sys.modules["__main__"]).values()
    functions = (thing.func if isinstance(thing, qp.QNode) else thing for thing in things)
    yield list({f.__code__ for f in functions if isinstance(f, FunctionType)})


def _nested(things: Iterable[Any]) -> Iterator[CodeType]:
    for code in things:
        if isinstance(code, CodeType):
            yield code
            yield from _nested(code.co_consts)
