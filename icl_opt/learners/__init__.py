"""The base class of learners, and the paper's own: ideal, relaxed, truncated and subspace."""
