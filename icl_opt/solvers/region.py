"""Convex sets held exactly, and the operations that make smaller ones."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

import numpy as np

from icl_opt.errors import ICLError, InfeasibleError, SolverError
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.flat import Flat
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Pick, Rows
from icl_opt.solvers.chart import agree, make_chart, prune
from icl_opt.solvers.equations import Equations, absorb, combine, eliminate
from icl_opt.solvers.faces import Conditions, conditions
from icl_opt.solvers.interior import hidden_equalities
from icl_opt.solvers.least_squares import as_squares
from icl_opt.solvers.locate import locate
from icl_opt.solvers.model import Model, make_model
from icl_opt.solvers.polish import Solution
from icl_opt.solvers.program import Block, Program
from icl_opt.solvers.units import Units
from icl_opt.tolerances import SURELY_NONZERO, SURELY_ZERO


@dataclass(frozen=True)
class Region:
    """The points of `flat` that meet the constraints of `program` for some extra coordinates.

    The constraints have an interior within the flat, so the set's dimension is the flat's.

    Attributes:
        doubts: Why the set is not to be called exact, if it is not.
    """

    flat: Flat
    program: Program
    doubts: tuple[str, ...] = ()

    @staticmethod
    def of(flat: Flat, doubts: tuple[str, ...] = ()) -> Region:
        return Region(flat, Program(flat.size), doubts)

    @property
    def is_affine(self) -> bool:
        return not self.program.blocks

    @property
    def nbytes(self) -> int:
        return self.flat.nbytes + self.program.nbytes


@dataclass(frozen=True)
class Optimum:
    """All minimizers of a program over a region.

    Attributes:
        equations: With the blocks of `region` that are not inherited, they cut the minimizers
            out of the region that was searched, and so out of any part of it.
        multipliers: Those of the labelled constraints, or `None` if they do not exist.
        squeezed: Whether a curved constraint of the program left no interior.
    """

    region: Region
    value: float
    equations: tuple[Equations, ...] = ()
    multipliers: dict[int, float] | None = None
    squeezed: bool = False


def restrict(region: Region, constraints: Program, solver: str | None) -> Region:
    """The part of the region that meets more constraints."""

    def run(judge: Judge) -> Optimum:
        draft = _Draft(region.flat, region.program.joined(constraints), solver, judge)
        draft.settle()
        return draft.finish(math.nan)

    return _decide(run, region.doubts + constraints.doubts).region


def intersect(
    region: Region, other: Region, equations: Sequence[Equations] | None, solver: str | None
) -> Region:
    """The common part of two regions; `InfeasibleError` if there is none.

    If `other` is an `Optimum`'s region, and `region` lies in the one that was searched, then its
    `equations` make this more accurate, and keep the constraints that both have from doubling.
    """
    program = other.program
    if equations is None:
        equations = [Equations.of_flat(other.flat)]
    else:
        program = program.with_blocks([b for b in program.blocks if not b.inherited]).trimmed()

    def run(judge: Judge) -> Optimum:
        draft = _Draft(region.flat, region.program.joined(program), solver, judge)
        for part in equations:
            draft.impose([part])
        draft.settle()
        return draft.finish(math.nan)

    return _decide(run, region.doubts + other.doubts).region


def shadow(region: Region, kept: Array, solver: str | None) -> Region:
    """The projection of a region onto the unknowns `kept`."""
    flat, program = region.flat.with_columns(1), region.program
    hidden = np.delete(np.arange(flat.size), kept)

    def split(rows: Rows) -> Rows:
        extra = mx.zeros(len(rows), program.extra) if rows.extra is None else rows.extra
        extra = mx.sparse(mx.beside(extra, rows.main[:, hidden]))
        return replace(rows, main=rows.main[:, kept], extra=extra)

    fixed = Equations.of_flat(flat)
    extra_bulk = np.append(np.zeros(program.extra), fixed.bulk[hidden])
    equations = Equations(split(fixed.rows), fixed.bulk[kept], extra_bulk)
    opened = program.with_rows(split, size=len(kept), extra=len(extra_bulk))

    def run(judge: Judge) -> Optimum:
        draft = _Draft(Flat.whole(len(kept)), opened, solver, judge)
        draft.impose([equations])
        return draft.finish(math.nan)

    return _decide(run, region.doubts).region


def minimize(region: Region, program: Program, solver: str | None) -> Optimum:
    """All minimizers of the program over the region."""
    inherited = [replace(block, inherited=True, labels=None) for block in region.program.blocks]
    joined = region.program.with_blocks(inherited).joined(program)
    squares = as_squares(joined, short=False)

    def run(judge: Judge) -> Optimum:
        draft = _Draft(region.flat, joined, solver, judge)
        if program.confined:
            draft.settle()
        labelled = draft.labelled
        if squares is not None:
            # If the constraints allow a free minimizer, the answer needs no multipliers at all.
            first = Judge(judge.level)
            flat, _ = squares.minimize(draft.flat, first)
            free = replace(draft, flat=flat, program=draft.constraints(), judge=Judge(judge.level))
            free.equations = [*draft.equations, squares.equations(flat)]
            with suppress(InfeasibleError, SolverError):
                free.settle()
                value = program.value(squares.cost(flat.point))
                found = free.finish(value, {} if labelled else None, draft.squeezed)
                if not free.judge.verdict():
                    judge.close += first.close
                    judge.doubts += first.doubts
                    return found
        squeezed = draft.squeezed
        solution = locate(draft.model(draft.program), solver)
        cost = solution.model.cost(solution.x)
        multipliers = _multipliers(solution, program.value_slope(cost)) if labelled else None
        with _known_to_have_a_point():
            draft.apply(solution.model.program, conditions(solution, judge))
            draft.settle()
        return draft.finish(program.value(cost), multipliers, squeezed)

    return _decide(run, region.doubts + program.doubts)


def _multipliers(solution: Solution, slope: float) -> dict[int, float]:
    model = solution.model
    result: dict[int, float] = {}
    for block, y, unit in zip(model.program.blocks, solution.ys, model.row_units, strict=True):
        if block.labels is not None:
            values = y * slope * model.cost_unit / unit
            wanted = block.labels >= 0
            result.update(zip(block.labels[wanted].tolist(), values[wanted].tolist(), strict=True))
    return result


@dataclass
class _Draft:
    """A set under construction, with the costs that are still to be minimized over it.

    Attributes:
        labelled: Whether the labelled constraints still have multipliers to be read.
    """

    flat: Flat
    program: Program
    solver: str | None
    judge: Judge
    equations: list[Equations] = field(default_factory=list)
    labelled: bool = True
    squeezed: bool = False
    pruned: tuple[Flat, Program] | None = None

    def constraints(self) -> Program:
        return self.program.with_blocks(self.program.constraints).trimmed()

    def model(self, program: Program) -> Model:
        program, flat = agree(program, self.flat)
        program = prune(program, flat, self.judge).trimmed()
        return make_model(program, make_chart(program, flat, self.judge))

    def impose(self, equations: Sequence[Equations]) -> None:
        equations = [part for part in equations if len(part.rows)]
        if equations:
            self.program, rest = eliminate(self.program, combine(equations), self.judge)
            if len(rest.rows):
                self.flat, fewer = absorb(self.flat, rest, self.judge)
                self.equations.append(fewer)

    def apply(self, program: Program, found: Conditions, rest: Sequence[Block] = ()) -> None:
        """Replace the blocks by those that were `found` for `program`, and the `rest`."""
        self.program = program.with_blocks([*found.blocks, *rest])
        self.impose(found.equations)

    def settle(self) -> None:
        """Move every equality, stated or hidden, into the flat."""
        stated = [block for block in self.program.blocks if block.is_equality]
        if stated:
            hint = np.repeat(self.flat.units, self.flat.columns)
            found = Conditions(Units.of(self.program.with_blocks(self.program.constraints), hint))
            for block in stated:
                found.fix(block.rows, 1, Pick(len(block.rows)))
            self.apply(self.program, found, [b for b in self.program.blocks if not b.is_equality])
        while self._tighten(curved=False) or self._tighten(curved=True):
            pass

    def _prune(self) -> None:
        if self.pruned and self.pruned[0] is self.flat and self.pruned[1] is self.program:
            return
        if self.program.constraints:
            self.flat = self.flat.with_columns(1)
            part = self.program.with_blocks(self.program.constraints).with_rows(Rows.expanded)
            blocks = prune(part, self.flat, self.judge).blocks
            self.program = self.program.with_blocks([*blocks, *self.program.costs])
            self.pruned = self.flat, self.program

    def _tighten(self, curved: bool) -> bool:
        """Take out hidden equalities, of linear constraints or all; tell if more may hide."""
        self._prune()
        blocks = self.program.constraints
        chosen = [block for block in blocks if curved or not block.is_curved]
        if not any(block.is_curved == curved for block in chosen):
            return False
        part = self.program.with_blocks(chosen)
        model = make_model(part, make_chart(part, self.flat, self.judge))
        found = hidden_equalities(model, self.solver, self.judge)
        if found is None:
            return False
        self.labelled &= _label_count(found.blocks) == _label_count(chosen)
        self.squeezed |= _function_count(found.blocks) < _function_count(chosen)
        rest = [block for block in blocks if block.is_curved and not curved]
        with _known_to_have_a_point():
            self.apply(self.program, found, [*rest, *self.program.costs])
            self._prune()
        return not found.settled

    def finish(
        self, value: float, multipliers: dict[int, float] | None = None, squeezed: bool = False
    ) -> Optimum:
        self._prune()
        program = self.constraints() if self.flat.dim else Program(self.flat.size)
        region = Region(self.flat, replace(program, confined=False, root=None))
        return Optimum(region, value, tuple(self.equations), multipliers, squeezed)


@contextmanager
def _known_to_have_a_point() -> Iterator[None]:
    """If a set that holds a solver's point comes out empty, the fault is in its description."""
    try:
        yield
    except InfeasibleError:
        raise SolverError("the conditions on the set contradict each other") from None


def _label_count(blocks: Sequence[Block]) -> int:
    return sum(int((block.labels >= 0).sum()) for block in blocks if block.labels is not None)


def _function_count(blocks: Sequence[Block]) -> int:
    return sum(len(block.rows) for block in blocks if block.terms and not block.inherited)


def _decide(run: Callable[[Judge], Optimum], doubts: tuple[str, ...]) -> Optimum:
    """Run a step. After a close call, run it at both ends, and doubt it unless they agree."""
    judge = Judge()
    result = run(judge)
    if judge.close:
        try:
            dims = {run(Judge(level)).region.flat.dim for level in (SURELY_ZERO, SURELY_NONZERO)}
        except ICLError:
            dims = set()
        if dims == {result.region.flat.dim}:
            judge.close.clear()
    doubts = tuple(dict.fromkeys(doubts + judge.verdict()))
    return replace(result, region=replace(result.region, doubts=doubts))
