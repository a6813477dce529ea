"""Let objects that hold a QNode be pickled and cloned."""

import copyreg
from typing import Any, Self

import cloudpickle
from pennylane_lightning.lightning_qubit import LightningQubit
from sklearn.base import clone


def _without_state_vector(device: LightningQubit) -> Any:
    return object.__new__, (LightningQubit,), vars(device) | {"_statevector": None}


# After a run, Lightning keeps a C++ vector that cannot be copied. It makes a new one when needed.
copyreg.pickle(LightningQubit, _without_state_vector)


class Portable:
    """A mixin for scikit-learn objects with a `circuit` parameter."""

    def __getstate__(self) -> Any:
        # A decorated function has lost its name to its QNode, so it must be stored by value.
        return cloudpickle.dumps(vars(self))

    def __setstate__(self, state: Any) -> None:
        vars(self).update(cloudpickle.loads(state))

    def __sklearn_clone__(self) -> Self:
        """Clones share the circuit, and so its device, tracker and session."""
        settings = self.get_params(deep=False)  # pyright: ignore[reportAttributeAccessIssue]
        twin = type(self)(
            **{k: v if k == "circuit" else clone(v, safe=False) for k, v in settings.items()}
        )
        if hasattr(self, "_sklearn_output_config"):
            vars(twin)["_sklearn_output_config"] = dict(vars(self)["_sklearn_output_config"])
        if hasattr(self, "_metadata_request"):
            vars(twin)["_metadata_request"] = clone(vars(self)["_metadata_request"], safe=False)
        return twin
