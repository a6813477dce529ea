"""Pickle, clone and reconfigure objects that hold a QNode, and fit them all or nothing."""

import copy
import dataclasses
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, Self, cast

import equinox as eqx
from pennylane.devices import Device
from sklearn.base import clone

from ..backends.execution import pickling
from ..backends.jobs.jobs import Jobs
from ..backends.jobs.modes import undo_after_dry_run
from ..kernels.choice import as_kernel
from .migration import from_version_1

_VERSION = 2
# What scikit-learn's own `clone` carries over beside the parameters.
_OF_PROCESS = ("_shared_jobs", "_workspace")
_SKLEARN_SETTINGS = ("_sklearn_output_config", "_metadata_request")


def all_or_nothing[Method: Callable[..., Any]](method: Method) -> Method:
    """Fit a shallow copy and adopt its attributes in one step, which Ctrl-C cannot cut in two."""

    @wraps(method)
    def guarded(self: Any, *args: Any, **kwargs: Any) -> Any:
        undo_after_dry_run(self)
        vars(draft := object.__new__(type(self))).update(vars(self))
        result = method(draft, *args, **kwargs)
        self.__dict__ = vars(draft)
        return self if result is draft else result

    return cast(Method, guarded)


def _with_entry(tree: Any, path: list[str], value: Any, key: str) -> Any:
    """Return a copy of nested dicts, sequences or dataclasses with one entry replaced."""
    if not path:
        return value
    if isinstance(tree, PersistentMixin):
        return copy.copy(tree).set_params(**{"__".join(path): value})
    name, *rest = path
    if isinstance(tree, Mapping):
        entries = dict(tree)
    elif dataclasses.is_dataclass(tree):
        entries = {field.name: getattr(tree, field.name) for field in dataclasses.fields(tree)}
    elif isinstance(tree, list | tuple):
        entries = dict(zip(getattr(tree, "_fields", map(str, range(len(tree)))), tree, strict=True))
    else:
        entries = {}
    if name not in entries:
        has = f"has only {list(entries)}" if entries else f"is {tree!r}, which has no named entries"
        raise ValueError(f"Invalid parameter {key!r}: what should hold {name!r} {has}.")
    entries[name] = _with_entry(entries[name], rest, value, key)
    if isinstance(tree, Mapping):
        return entries
    if isinstance(tree, list | tuple):
        return getattr(tree, "_make", type(tree))(entries.values())
    if isinstance(tree, eqx.Module):  # Its constructor may take other arguments than its fields.
        vars(twin := object.__new__(type(tree))).update(vars(tree) | entries)
        return twin
    return dataclasses.replace(cast(Any, tree), **{name: entries[name]})


class PersistentMixin:
    """For scikit-learn objects with a `circuit` parameter.

    A pickle holds the parameters as the user gave them, and what was learned as plain data, which
    names none of the library's inner classes. Subclasses convert it in `_export` and `_restore`.
    """

    circuit: Any

    def _default_jobs(self) -> Jobs:
        """Return the jobs for `jobs=None`. Clones share them, and so what they have measured."""
        return vars(self).setdefault("_shared_jobs", Jobs())

    def set_params(self, **params: Any) -> Self:
        """Change some settings, also inside `params`, `kernel` and the dicts of options.

        Args:
            **params: the new values, by name. `params__name` sets one entry of the circuit's
                `params`, `kernel__gamma` one option of a `Kernel`, and `train_options__steps` one
                keyword. The objects that you passed are copied, never changed.

        Returns:
            The object itself.

        Raises:
            ValueError: there is no setting of that name.

        Examples:
            >>> model = qj.QuantumSVC(params={"scale": 1.0, "shift": 0.0})
            >>> model.set_params(C=10, params__scale=0.5).params
            {'scale': 0.5, 'shift': 0.0}
        """
        settings = self.get_params(deep=False)  # pyright: ignore[reportAttributeAccessIssue]
        for key in sorted(params, key=lambda key: "__" in key):
            name, *path = key.split("__")
            if name not in settings:
                raise ValueError(
                    f"Invalid parameter {name!r} for {type(self).__name__}. Valid parameters are: "
                    f"{sorted(settings)}."
                )
            if path and name == "kernel" and isinstance(settings[name], str):
                settings[name] = as_kernel(settings[name])
            if path and name.endswith("_options"):
                settings[name] = {path[0]: None} | (settings[name] or {})
            settings[name] = _with_entry(settings[name], path, params[key], key)
        vars(self).update(settings)
        self._forget()
        return self

    def _forget(self) -> None:
        """Drop what was remembered for the earlier settings."""

    def _export(self) -> dict[str, Any]:
        return dict(vars(self))

    def _restore(self, plain: dict[str, Any]) -> None:
        vars(self).update(plain)

    def __getstate__(self) -> Any:
        plain = {name: value for name, value in self._export().items() if name not in _OF_PROCESS}
        return {"version": _VERSION, "attributes": pickling.dumps(plain)}

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, bytes):
            self._restore(vars(type(self)()) | from_version_1(state))
        elif state["version"] > _VERSION:
            raise ValueError(f"This {type(self).__name__} needs a newer qpca_jax to open.")
        else:
            self._restore(pickling.loads(state["attributes"]))

    def attach(self, device: Device) -> Self:
        """Give an unpickled model its remote device again. Pickles leave it out, with its keys.

        Args:
            device: takes the place of the remote device that the model had.

        Returns:
            The model itself.

        Examples:
            >>> import pickle
            >>> model = qj.QuantumSVC(qj.feature_map(1)).fit([[0], [1]], ["a", "b"])
            >>> loaded = pickle.loads(pickle.dumps(model)).attach(model.circuit.device)
            >>> print(loaded.predict([[0.9]]))
            ['b']
        """
        self._restore(pickling.loads(self.__getstate__()["attributes"], device))
        return self

    def __copy__(self) -> Self:
        vars(twin := object.__new__(type(self))).update(vars(self))
        return twin

    def __deepcopy__(self, _: dict[int, Any]) -> Self:
        circuit = getattr(getattr(self, "kernel", None), "circuit", None) or self.circuit
        return copy.copy(self).attach(getattr(circuit, "device", None))  # pyright: ignore

    def __sklearn_clone__(self) -> Self:
        """Clones share the circuit, and so its device, tracker and session."""
        settings = self.get_params(deep=False)  # pyright: ignore[reportAttributeAccessIssue]
        twin = type(self)(
            **{k: v if k == "circuit" else clone(v, safe=False) for k, v in settings.items()}
        )
        vars(twin)["_shared_jobs"] = self._default_jobs()
        for name in vars(self).keys() & _SKLEARN_SETTINGS:
            vars(twin)[name] = clone(vars(self)[name], safe=False)
        return twin
