"""Train and score click-through and recommendation models from Python.

    model = lockstep.fit(frame, label="clicked", output="out")
    scores = model.predict(new_rows)

Each call runs the `lockstep` program that comes with this package.
"""

from lockstep._errors import InputError, LockstepError, RunError, StoppedError
from lockstep._importing import from_torch
from lockstep._model import Model, load
from lockstep._training import fit, run

__all__ = [
    "InputError",
    "LockstepError",
    "Model",
    "RunError",
    "StoppedError",
    "fit",
    "from_torch",
    "load",
    "run",
]
