"""The subspace learner, which has no variables."""

from __future__ import annotations

from icl_opt.learners.span import Span
from icl_opt.learners.subspace import SubspaceLearner, span_attributes, span_of
from icl_opt.storage.document import Document, Field, Json, real
from icl_opt.storage.kinds import SHARE
from icl_opt.storage.regions import PROBES
from icl_opt.storage.saved import Saved, read_saved, write_additions
from icl_opt.storage.values import ValueReader, ValueWriter


def write_subspace(learner: SubspaceLearner, document: Document) -> dict[str, Json]:
    span = span_of(learner)
    own = ("n", "tol", "exact", *span_attributes(span))
    fields = {
        "n": int(learner.n),
        "representation": span.mode,
        "tol": SHARE.write(learner.tol),
        "dual": bool(span.dual),
        "rows": document.array(span.rows),
        "probes": document.array(span.probes),
        "steps": int(span.steps),
        "precision": real(span.precision),
        "names": list(span.names or ()),
        "exact": bool(learner.exact),
        **write_additions(learner, SubspaceLearner, own, ValueWriter(document)),
    }
    return {"subspace": fields}


def read_subspace(header: Field) -> Saved:
    field = header["subspace"]
    n, mode = field["n"].integer(1), field["representation"].choice(("auto", "primal", "dual"))
    dual, rows = field["dual"].flag(), field["rows"].array((None, n))
    field["dual"].require(mode == "auto" or dual == (mode == "dual"), "as the representation says")
    field["rows"].require(len(rows) <= n, f"at most {n} rows")
    tol = SHARE.read(field["tol"])
    span = Span(n, mode, dual, rows, field["probes"].array((n, PROBES)), field["steps"].integer())
    if header["version"].integer(1) >= 3:
        span.precision = SHARE.read(field["precision"]) or 0.0
        span.names = tuple(name.text() for name in field["names"].items()) or None
    settings = {"n": n, "representation": mode, "tol": tol}
    state = {"n": n, "tol": tol, "exact": field["exact"].flag(), **span_attributes(span)}
    return read_saved(field, SubspaceLearner, settings, state, ValueReader())
