"""Tasks, their lowering to arrays, and their sets of minimizers."""
