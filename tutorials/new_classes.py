# %% [markdown]
# # Learning classes one task after another
#
# A frozen network turns each image into features, and a linear *head* on them learns two new
# digits in each task. Here the network is one layer of random ReLUs. There are 400 images to train
# on, and only a few more features.

# %%
import cvxpy as cp
import numpy as np
from sklearn.datasets import load_digits

import icl_opt as icl
from icl_opt import families
from icl_opt.estimators import ContinualClassifier

rng = np.random.default_rng(0)
images, labels = load_digits(return_X_y=True)
order = rng.permutation(len(labels))
pixels = (images - images.mean(axis=0)) / 16
X, y = np.maximum(pixels[order] @ rng.normal(size=(64, 410)) / 8, 0), labels[order]
batches = [(X[:400][y[:400] // 2 == t], y[:400][y[:400] // 2 == t]) for t in range(5)]
X_test, y_test = X[400:], y[400:]

W = cp.Variable((410, 10))
scores = {}


def train(name, learner, **options):
    for features, digits in batches:
        learner.learn(families.least_squares(W, features, np.eye(10)[digits], **options))
    scores[name] = np.mean((X_test @ learner.point).argmax(axis=1) == y_test)
    return learner


# %% [markdown]
# ## The ideal learner forgets nothing, not even the noise
#
# It fits every image of every task. But as the images use up the features, the condition number in
# its history climbs, and the fit hangs on directions that the data hardly show.

# %%
ideal = train("ideal", icl.IdealLearner(W))
print(ideal.history)
assert not any(step.conflict for step in ideal.history)
assert ideal.history[-1].condition > 10 * ideal.history[0].condition

# %% [markdown]
# ## The truncated learner drops those directions
#
# It keeps a third as many as there are samples. They hold nearly all of the data's energy.

# %%
truncated = train("truncated", icl.TruncatedLearner(W, rank=1 / 3))
print(f"dropped: {truncated.truncated:.2%} of the squared singular values")
assert truncated.truncated < 0.05

# %% [markdown]
# ## The relaxed learner gives each earlier task a guarantee
#
# A ridge penalty tames the weak directions too, but it leaves each task a single minimizer, so the
# tasks conflict. The relaxed learner favours the newest, while no earlier loss rises by more than
# the slack.

# %%
relaxed = train("relaxed", icl.RelaxedLearner(W, slack=0.2), penalty=1e-3 * cp.sum_squares(W))
rises = [record.task.value(relaxed.point) - record.optimum for record in relaxed.past]
assert max(rises[:-1]) < 0.2 + 1e-12

# %% [markdown]
# ## Joint training weighs all tasks alike
#
# With the squared loss it keeps one triangular factor. With softmax it keeps the samples, and
# gives probabilities.

# %%
for loss in ("squared", "softmax"):
    model = ContinualClassifier(loss=loss, alpha=1e-3)
    for features, digits in batches:
        model.partial_fit(features, digits)
    scores[f"joint, {loss}"] = model.score(X_test, y_test)

for name, score in scores.items():
    print(f"{name:15} {score:.1%} of the held-out images")
assert scores.pop("ideal") + 0.1 < min(scores.values()) and scores["truncated"] > 0.95
