"""The table of models, and the decorator that fills it."""

from collections.abc import Callable
from typing import NamedTuple

import cvxpy as cp

PARTS = ("tuning", "held-out", "all")
# The spelling of a model that has only one.
ONLY = "-"


class Model(NamedTuple):
    """Its spellings have variables of the same shapes, made in the same order."""

    name: str
    kind: str
    spellings: tuple[str, ...]
    held_out: bool
    function: Callable[..., cp.Problem]

    def build(self, spelling=None, **sizes):
        """A fresh problem, by default in the first spelling."""
        spelling = spelling or self.spellings[0]
        if spelling not in self.spellings:
            raise ValueError(f"{self.name} has the spellings {self.spellings}; got {spelling!r}.")
        return self.function(**sizes) if spelling == ONLY else self.function(spelling, **sizes)


MODELS: dict[str, Model] = {}


def model(*spellings):
    """Register a function that builds a problem. If it has spellings, it takes one first."""

    def register(function):
        name, kind = function.__name__, function.__module__.rpartition(".")[2]
        if name in MODELS:
            raise ValueError(f"Two models are named {name}.")
        earlier = sum(other.kind == kind for other in MODELS.values())
        MODELS[name] = Model(name, kind, spellings or (ONLY,), earlier % 3 == 2, function)
        return function

    return register


def part(name):
    """The models of one of `PARTS`."""
    sides = {"tuning": [False], "held-out": [True], "all": [False, True]}[name]
    return [entry for entry in MODELS.values() if entry.held_out in sides]
