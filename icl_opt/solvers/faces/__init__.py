"""From one minimizer to a description of them all: a good place from which to read the face, and
facial reduction, which finds its implicit equalities."""
