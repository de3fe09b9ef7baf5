# %% [markdown]
# # Correcting a trained network, one mistake after another
#
# A small network reads digits. We edit its last layer so that it gets three images right that it
# got wrong, while its outputs on twenty others must not move at all.

# %%
import cvxpy as cp
import numpy as np
from scipy.special import softmax
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

import icl_opt as icl
from icl_opt import families

images, labels = load_digits(return_X_y=True)
network = MLPClassifier(32, solver="lbfgs", alpha=1.0, max_iter=5000, tol=1e-2, random_state=0)
network.fit(images[:600] / 16, labels[:600])

hidden = np.maximum(images[600:] / 16 @ network.coefs_[0] + network.intercepts_[0], 0)
X, y = np.column_stack([hidden, np.ones(len(hidden))]), labels[600:]
trained = np.vstack([network.coefs_[1], network.intercepts_[1]])

is_right = (X @ trained).argmax(axis=1) == y
protected, mistakes = X[is_right][:20], np.flatnonzero(~is_right)[:3]


def report(name, weights):
    moved = np.abs(protected @ (weights - trained)).max()
    is_right = (X @ weights).argmax(axis=1) == y
    print(
        f"{name:12} {is_right[mistakes].sum()} of 3 corrected, protected outputs moved by "
        f"{moved:.1e}, accuracy {is_right.mean():.1%}"
    )
    return moved, is_right[mistakes]


report("trained", trained)

# %% [markdown]
# ## Editing
#
# The first task holds the protected outputs where they are. Each correction then asks that the
# right class win by a margin. With `start`, the learner takes the weights that are nearest to the
# trained ones, among all that meet the tasks so far.

# %%
W = cp.Variable(trained.shape)
learner = icl.IdealLearner(W, start=trained)
learner.learn(families.least_squares(W, protected, protected @ trained, name="protect"))
assert np.allclose(learner.point, trained)

for row in mistakes:
    step = learner.learn(families.multiclass_hinge(W, X[[row]], y[[row]], name=f"image {row}"))
    assert not step.conflict

moved, is_corrected = report("edited", learner.point)
assert moved < 1e-9 and is_corrected.all()

# %% [markdown]
# ## Fine-tuning
#
# Gradient descent on each mistake, until it has the same margin, moves the protected outputs.

# %%
tuned = trained.copy()
for row in mistakes:
    while np.sort(scores := X[row] @ tuned)[-2] + 1 > scores[y[row]]:
        tuned -= 1e-3 * np.outer(X[row], softmax(scores) - np.eye(10)[y[row]])

moved, _ = report("fine-tuned", tuned)
assert moved > 0.1
