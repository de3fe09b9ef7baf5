"""The routes that compute the sets in another way, and hold them against the exact form's."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

from icl_opt.errors import SolverError, TaskError
from icl_opt.learners.base import Learner, state_of
from icl_opt.modeling.sets.base import ConvexSet
from icl_opt.modeling.sets.products import Product
from icl_opt.modeling.solving import domain_set, minimize_over
from icl_opt.modeling.space import Space
from icl_opt.tolerances import INCLUDED
from icl_opt.verification.differences import Difference, differences, is_sharp, refuse_doubts
from icl_opt.verification.findings import Finding, RouteClosed
from icl_opt.verification.inputs import grow
from icl_opt.verification.reference_run import ReferenceRun


def learned(run: ReferenceRun, learner: Learner) -> Iterator[ConvexSet]:
    """A learner's set after each step, over all variables. It gets them as the tasks bring them."""
    for task in run.tasks[: len(run.sets)]:
        grow(learner, task)
        learner.learn(task)
        state = state_of(learner)
        if later := [v for v in run.space.variables if v.id not in state.space.offsets]:
            yield Product(state.domain, domain_set(Space(later), (), None))(state.current)
        else:
            yield state.current


def restricted(run: ReferenceRun) -> Iterator[ConvexSet]:
    """Definition 1 by restricted solves. The exact form intersects instead, where tasks agree."""
    current = state_of(run.learner).domain
    for task in run.tasks:
        current = minimize_over(current, task).solutions
        yield current


def conjecture(run: ReferenceRun, learner: Learner) -> Iterator[Finding]:
    """That a user's learner holds K_t after every step."""
    sets, is_decided = learned(run, learner), True
    for step, ideal in enumerate(run.sets, 1):
        try:
            solutions = ideal.aligned(next(sets))
        except SolverError:
            raise
        except Exception as error:
            fault = f"it raised {type(error).__name__} at step {step}: {error}"
            yield Finding(math.inf, INCLUDED, fault, ideal.vector)
            return
        for difference in differences(ideal, solutions, functools.partial(run.probed, step)):
            if difference.gap > difference.tolerance:
                refuse_doubts(ideal)
            is_decided &= difference.is_decided
            yield _finding(run, step, "its set", difference)
    if not is_decided:
        raise RouteClosed("some sets were compared by probes")


def form(
    run: ReferenceRun, name: str, sets: Iterable[ConvexSet], first: int = 1
) -> Iterator[Finding]:
    """That one of the package's own ways gives K_t at every step from `first` on.

    An error on the way is a limit of size or a solver's trouble, since the exact form took these
    tasks. So is a difference that the losses do not show.
    """
    is_decided = True
    try:
        for step, solutions in itertools.islice(enumerate(sets, 1), first - 1, None):
            ideal, probed = run.sets[step - 1], functools.partial(run.probed, step)
            for difference in differences(ideal, solutions, probed, thorough=False):
                gap, tolerance, point, is_in_ideal, _ = difference
                if not gap <= tolerance:
                    assert point is not None
                    nearest = (solutions if is_in_ideal else ideal).project(point)
                    is_exact = ideal.exact and is_sharp(solutions)
                    if not (is_exact and probed().tells_apart(point, nearest)):
                        raise SolverError(f"after {run.name(step)} its set differs by {gap:.1e}")
                is_decided &= difference.is_decided
                yield _finding(run, step, f"the set of {name}", difference)
    except TaskError as error:
        raise RouteClosed(str(error)) from None
    if not is_decided and all(each.exact for each in run.sets) and solutions.exact:
        raise RouteClosed("a curved or nested constraint was only probed")


def reordered(run: ReferenceRun) -> Iterator[Finding]:
    """That the last set is the same with the tasks reversed, and shuffled."""
    count = len(run.tasks)
    orders = {tuple(range(count))[::-1], tuple(run.random.permutation(count).tolist())}

    def sets(order: Sequence[int]) -> Iterator[ConvexSet]:
        learner = run.fresh(on_conflict="raise")
        for place in order:
            learner.learn(run.tasks[place])
            yield state_of(learner).current

    for order in sorted(orders - {tuple(range(count))}):
        yield from form(run, "the tasks in another order", sets(order), first=count)


def _finding(run: ReferenceRun, step: int, name: str, difference: Difference) -> Finding:
    fault = (
        f"{name} is too small after {run.name(step)}: it lacks a point of K_t"
        if difference.is_in_first
        else f"{name} is too large after {run.name(step)}: it has a point outside K_t"
    )
    return Finding(difference.gap, difference.tolerance, fault, difference.point)
