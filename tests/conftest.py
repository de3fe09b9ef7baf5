import gc
import os
from pathlib import Path

# The problems here are small, and threads would only fight pytest's workers for the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")

import pytest


def pytest_collection_finish():
    """Spare the garbage collector the many objects that the imports have made."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture
def shared_data():
    """The folder of public test data beside the checkout. A test that needs it skips without."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public test data are absent")
    return folder


@pytest.fixture
def fallback(monkeypatch):
    """Take geometric means for atoms with no rule, so that they are left to a cone solver."""
    from icl_opt.modeling.lowering import canonical, rules

    monkeypatch.delitem(rules.RULES, "GeoMean")
    monkeypatch.setattr(canonical, "has_canonical_form", lambda kind: False)
