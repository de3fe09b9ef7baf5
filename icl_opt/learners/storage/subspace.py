"""The subspace learner, which has no variables."""

from __future__ import annotations

from icl_opt.learners.storage.kinds import SHARE
from icl_opt.learners.storage.saved import Saved, read_saved, write_additions
from icl_opt.learners.subspace import SubspaceLearner
from icl_opt.modeling.storage.document import Document, Field, Json
from icl_opt.modeling.storage.regions import PROBES
from icl_opt.modeling.storage.values import ValueReader, ValueWriter

_OWN = ("n", "tol", "exact", "_mode", "_dual", "_rows", "_probes", "_steps")


def write_subspace(learner: SubspaceLearner, document: Document) -> dict[str, Json]:
    fields = {
        "n": int(learner.n),
        "representation": learner._mode,
        "tol": SHARE.write(learner.tol),
        "dual": bool(learner._dual),
        "rows": document.array(learner._rows),
        "probes": document.array(learner._probes),
        "steps": int(learner._steps),
        "exact": bool(learner.exact),
        **write_additions(learner, SubspaceLearner, _OWN, ValueWriter(document)),
    }
    return {"subspace": fields}


def read_subspace(header: Field) -> Saved:
    field = header["subspace"]
    n, mode = field["n"].integer(1), field["representation"].choice(("auto", "primal", "dual"))
    dual, rows = field["dual"].flag(), field["rows"].array((None, n))
    field["dual"].require(mode == "auto" or dual == (mode == "dual"), "as the representation says")
    field["rows"].require(len(rows) <= n, f"at most {n} rows")
    settings = {"n": n, "_mode": mode, "tol": SHARE.read(field["tol"])}
    state = {
        "_dual": dual,
        "_rows": rows,
        "_probes": field["probes"].array((n, PROBES)),
        "_steps": field["steps"].integer(),
        "exact": field["exact"].flag(),
    }
    return read_saved(field, SubspaceLearner, settings, state, ValueReader())
