# %% [markdown]
# # Handwritten digits, two classes at a time
#
# A linear classifier learns scikit-learn's digits as five tasks: 0 and 1, then 2 and 3, and so on.
# Each task is least squares on one-hot labels. With 40 images and 64 pixels, one matrix fits them
# all, which is Assumption 1.
#
# The file defines `w` and `tasks`, so the command line takes it too:
#
#     icl-opt verify tutorials/digits.py
#     icl-opt compare tutorials/digits.py

# %%
import cvxpy as cp
import numpy as np
from sklearn.datasets import load_digits

import icl_opt as icl

images, labels = load_digits(return_X_y=True)
images, targets = images / 16, np.eye(10)[labels]
first_four = [np.flatnonzero(labels == digit)[:4] for digit in range(10)]
splits = {f"{d} and {d + 1}": np.concatenate(first_four[d : d + 2]) for d in range(0, 10, 2)}

w = cp.Variable((64, 10))
tasks = [
    icl.families.least_squares(w, images[rows], targets[rows], name=name)
    for name, rows in splits.items()
]

# %% [markdown]
# Each task fixes 8 directions in each of the 10 columns, and leaves the rest to later tasks. In
# the end the learner's point is the least-norm fit to all 40 images, though it has kept none.

# %%
if __name__ == "__main__":
    learner = icl.IdealLearner(w)
    learner.learn_all(tasks)
    print(learner.history)

    seen = np.concatenate(first_four)
    batch = np.linalg.lstsq(images[seen], targets[seen])[0]
    assert [step.dim for step in learner.history] == [560, 480, 400, 320, 240]
    assert np.allclose(learner.point, batch, atol=1e-10)
    assert np.array_equal((images[seen] @ learner.point).argmax(axis=1), labels[seen])
