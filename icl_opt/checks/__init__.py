"""Checking the propositions, and comparing learners."""
