"""`save` and `load`."""

from __future__ import annotations

from typing import Any

from icl_opt.errors import StateFileError, naming
from icl_opt.learners.base import Learner, state_of
from icl_opt.learners.subspace import SubspaceLearner
from icl_opt.modeling.solution_set import SolutionSet, set_of
from icl_opt.modeling.space import Space, Variables, restore, snapshot
from icl_opt.storage.document import Document, Field, Json
from icl_opt.storage.into import check_fit, check_fresh
from icl_opt.storage.learners import read_learner, write_learner
from icl_opt.storage.saved import Saved
from icl_opt.storage.state import FilePath, opened, read_set, save_set, save_state
from icl_opt.storage.subspace import read_subspace, write_subspace


def save(saved: Learner | SubspaceLearner | SolutionSet, path: FilePath) -> None:
    """Write a whole state to one file. On any failure an old file stays whole."""
    if isinstance(saved, SolutionSet):
        save_set(saved, path)
    else:
        _save_learner(saved, path)


def _save_learner(learner: Learner | SubspaceLearner, path: FilePath) -> None:
    def write(document: Document) -> dict[str, Json]:
        if isinstance(learner, SubspaceLearner):
            return {"kind": "subspace", **write_subspace(learner, document)}
        return {"kind": "learner", **write_learner(learner, document)}

    save_state(path, write, lambda header: _read(header, None))


def load(path: FilePath, w: Variables | None = None, *, into: Any = None) -> Any:
    """The learner or the solution set in a state file. Leaves its point in `w.value`.

    Nothing in the file is run. If anything is raised, `into` and `w.value` are as they were.

    Args:
        path: A file that `save` wrote.
        w: Variables with the saved shapes and attributes. By default those of `into`, or else
            new ones, which are then the learner's `w` or the set's `variables`.
        into: A fresh learner with the saved class, domain and settings. It brings the code of a
            subclass or a slack function, takes the state, and is returned.

    Raises:
        StateFileError: If the file is missing, damaged, foreign or from a newer version, or does
            not fit `w` or `into`.
        TaskError: If `w` is not a variable or a list of them, or `into` is not a fresh learner.
    """
    with naming("load"):
        space = None if w is None else Space(w)
        if into is not None:
            space = check_fresh(into, space)
    values, before = snapshot(space.variables if space else []), dict(getattr(into, "__dict__", {}))
    try:
        with opened(path) as header:
            if header["kind"].choice(("set", "learner", "subspace")) == "set":
                return _load_set(header, space, into)
            return _load_learner(_read(header, space), w, into)
    except BaseException:
        restore(values)
        if into is not None:
            into.__dict__ = before
        raise


def _read(header: Field, space: Space | None) -> Saved:
    if header["kind"].raw == "learner":
        return read_learner(header, space)
    if space is not None:
        raise StateFileError("it holds a SubspaceLearner, which has no variables. Leave out w.")
    return read_subspace(header)


def _load_set(header: Field, space: Space | None, into: Any) -> Any:
    if into is not None:
        raise StateFileError("it holds a solution set, not a learner. Leave out into=.")
    solutions = read_set(header, space)
    held = set_of(solutions)
    held.space.assign(held.vector)
    return solutions


def _load_learner(saved: Saved, w: Variables | None, into: Any) -> Any:
    check_fit(saved, into)
    # The constructor would solve for the domain again, at a cost that the file does not bound.
    learner: Any = object.__new__(saved.kind) if into is None else into
    state = saved.state | saved.attributes
    kept = {name: getattr(into, name) for name in saved.code}
    if isinstance(learner, Learner):
        if into is not None:
            kept |= {"w": into.w, "time_limit": into.time_limit}
        elif w is not None:
            kept["w"] = list(w) if isinstance(w, list | tuple) else w
    vars(learner).update(state | kept)
    if isinstance(learner, Learner):
        state_of(learner).space.assign(state_of(learner).vector)
    return learner
