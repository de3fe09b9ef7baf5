"""Everything that knows CVXPY's expression classes."""
