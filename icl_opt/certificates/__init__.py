"""What may be said of an answer. This package imports no solver.

The core is a certifying algorithm (McConnell, Mehlhorn, Näher and Schweitzer, Computer Science
Review 5, 2011). A route hands in its answer with a witness, as one of the records in `records.py`,
and `certify` in `verdict.py` tests it on the declared program. Nothing else makes a set exact, so a
mistake in a route costs time or exactness, and not truth.
"""
