"""Gradients of losses, as CVXPY expressions."""
