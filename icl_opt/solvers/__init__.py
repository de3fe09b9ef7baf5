"""From a program over arrays to a certificate for all its minimizers.

There are two drivers. `whole_set.py` tries a list of routes to the set, and `one_minimizer.py` a
list of attempts at one checked point. docs/architecture.md follows a step through both.
"""
