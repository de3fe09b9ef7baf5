"""Reading data at their own precision, where that is coarser than a double's.

The solvers take every entry as a double, and would read the rounding of float32 as information. So
what the precision cannot tell from zero is made exactly zero first: a singular value or a slope in
`ranks.py`, and the gap between constraints in `misses.py`. Each change lies within the data's
error. The solve and the check then run at double precision, on the data so read.
"""
