"""Losses and programs as mathematics, in plain text and in LaTeX."""
