"""The estimators whose pickles are kept, and how the first release wrote them.

`python -m tests.storage.pickles FOLDER` writes a new set. A released set is never written again.
"""

import pickle
import sys
from pathlib import Path

import numpy as np

from icl_opt.estimators import ContinualClassifier, ContinualRegressor

FOLDER = Path(__file__).parent / "files" / "v1-estimators"
STRATEGIES = {"joint": {"alpha": 0.1}, "ideal": {}, "relaxed": {"alpha": 0.1, "slack": 1.0}}
# The squared loss keeps factors, and the others keep samples.
LOSSES = {"regressor": ("squared", "huber"), "classifier": ("squared", "hinge")}
NAMES = [f"{kind}-{way}-{loss}" for kind in LOSSES for way in STRATEGIES for loss in LOSSES[kind]]


def fresh(name):
    kind, strategy, loss = name.split("-")
    estimator = ContinualRegressor if kind == "regressor" else ContinualClassifier
    return estimator(loss=loss, strategy=strategy, **STRATEGIES[strategy])


def task(name, number):
    """Three samples of twelve features, from a formula. The third task brings a new class."""
    rows = np.arange(3 * number, 3 * number + 3)
    X = ((rows[:, None] + 2) ** 2 * np.arange(1, 13) ** 3 + rows[:, None]) % 23 / 8 - 1.25
    labels = np.array(["ant", "bee", "ant", "bee", "ant", "bee", "cat", "ant", "bee"])
    return X, X[:, 0] - X[:, 5] / 2 + 1 if name.startswith("regressor") else labels[rows % 9]


def answers(model):
    """The scores and the predictions on samples of which half are unseen."""
    X = np.vstack([task("regressor", number)[0] for number in (0, 1, 3, 4)])
    return getattr(model, "decision_function", model.predict)(X), model.predict(X)


def write(folder):
    folder.mkdir()
    recorded = {}
    for name in NAMES:
        model = fresh(name).partial_fit(*task(name, 0)).partial_fit(*task(name, 1))
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(model, protocol=4))
        recorded[f"{name} scores"], recorded[f"{name} predictions"] = answers(model)
        recorded[f"{name} later scores"] = answers(model.partial_fit(*task(name, 2)))[0]
    np.savez_compressed(folder / "answers.npz", **recorded)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
