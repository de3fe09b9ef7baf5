"""The domain of log det: as a cone, and a point inside it to start from."""

from __future__ import annotations

import numpy as np
from scipy.sparse.linalg import lsmr

from icl_opt.atoms import LogDet, Semidefinite
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.congruence import triangle
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Pick, stack_rows
from icl_opt.program import Block, Program, Term


def semidefinite(term: Term) -> Block:
    """The closure of the domain of a `LogDet` term."""
    places = triangle(term.atom.width).places.ravel()
    return Block(Semidefinite(len(places)), term.rows.mapped(Pick(len(term.rows), places)))


def definite_start(program: Program, x: Array) -> Array:
    """x, if every determinant of a scaled program has a value there. Otherwise the point that
    comes nearest to making each matrix diagonal, in its own units."""
    terms = [term for term in program.terms if isinstance(term.atom, LogDet)]
    if all(np.isfinite(term.atom.value(term.rows.at(x))).all() for term in terms):
        return x
    rows = stack_rows([term.rows.expanded() for term in terms])
    is_diagonal = np.concatenate([triangle(term.atom.width).counts == 1 for term in terms])
    units = mx.nonzero(rows.norms)
    wanted = is_diagonal * np.maximum(units, rows.at(x)) - rows.at(x)
    return x + lsmr(mx.scale_rows(1 / units, rows.main), wanted / units)[0]
