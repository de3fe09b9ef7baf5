"""Convex sets as the package holds them: one interface, and an exact and a sublevel form."""
