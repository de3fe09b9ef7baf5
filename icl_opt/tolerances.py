"""Every tolerance and limit, with its reason.

Most decisions compare a quantity with an estimate of its own rounding error, its *noise*. The
factors below are multiples of that noise, so no decision depends on the units of the data.
"""

import sys

EPS = sys.float_info.epsilon

# A singular value, a multiplier or a slack counts as nonzero above NONZERO times its noise. Noise
# estimates are good to about a factor of ten, so anything between the other two factors is a
# close call: the step is repeated at both, and is exact only if the outcomes agree.
SURELY_ZERO = 10.0
NONZERO = 1e3
SURELY_NONZERO = 1e4

# A step inside a constraint goes at least this many of its noises.
CLEAR = 100 * SURELY_NONZERO

# Where a cone has no strictly complementary solution, zeros come out near sqrt(EPS). An
# eigenvalue below this share of the problem's scale is therefore a close call too.
CURVED_ZERO = 1e-6

# The same for data that are coarser than doubles, in units of the error that their precision gives.
# Float32 features of low rank reach 13 after a layer norm, and a year beside its square has 75.
DATA_SURELY_ZERO = 5.0
DATA_NONZERO = 30.0
DATA_SURELY_NONZERO = 100.0

# A constant this small, both in itself and beside the largest of its array, may be a computed 0.
COMPUTED_ZERO = 1e-12

# A conflict or a contradiction below this share of its terms may come from rounded data.
NEAR_MISS = 1e-4

# Two tasks conflict when their fitted values differ by more than this many times the noise.
CONFLICT = 100.0

# An answer passes the check when every optimality condition holds within this many noises.
OPTIMALITY = 100.0

# In a linear solve, a pivot up to this many noises is taken for 0. That decides no result, since
# the answer is checked afterwards.
DEPENDENT = 100.0

# What a sparse KKT matrix gets on its diagonal. Iterative refinement takes it out again.
REGULARIZATION = 1e-11

# Equations go into a dense basis if nearly all their entries, in the units of their columns, are
# above this share of the largest. Otherwise they stay rows, whose errors are known entry by entry.
BALANCED = 1e-3

# A minimizer that rounding can move by more than this share of its size is not called exact.
# Rows that are independent by 1e-8 leave about 1e-6.
POINT_ERROR = 1e-5

# Nor is a curved face whose direction rounding can turn by more than this. A cone of size 1 at a
# distance of 1e9 from the origin is known to about 1e-7.
FACE_ERROR = 1e-5

# Nor is a minimizer that a direction leaves optimal to rounding, while it changes a strictly convex
# argument by more than this for each unit: the loss is then too flat to tell where its least is.
NULL_SLOPE = 1e-9

# A minimizer that is this many of its own units from the origin, with rows that cancel by as much,
# is exchanged for the nearest one before its face is read. A basis may lose a factor of its square
# to unequal units, and is given up for rows beyond that.
FAR_OUT = 64.0

# Entries this small beside the terms that they were summed from are cancellation, and set to 0.
CANCELLED = 1e-13

# What solvers are asked for. The polish needs only the active set, which comes out more often
# right the further the solver goes.
SOLVER = 1e-11

# A program with no exact rule, or no interior, is accepted when its constraints hold to this
# relative accuracy. Interior-point solvers keep about half their digits on such programs.
FEASIBILITY = 1e-6

# Its duality gap may be this share of the cost. Far along a way down, the share is near 1.
GAP = 1e-3

# An inexact set holds the points whose loss is within this share of the optimum: enough above
# a solver's accuracy that the next step has an interior.
SUBLEVEL = 1e-8

# A solver's answer would do as an inexact one once its duality gap is this share of what the loss
# varies by nearby. An exact one may then take so many times its iterations, and so many more.
# Nearly all take fewer than twenty.
GOOD_ENOUGH = 1e-6
PRICE = 2
FREE_ITERATIONS = 150

# A quadratic form is convex if no eigenvalue is below minus this share of the largest.
INDEFINITE = 1e-10

# The default distance, relative to the point's size, within which a set contains a point.
CONTAINS = 1e-8
INEXACT_CONTAINS = 1e-4

# One exact set lies in another if none of its points misses a constraint of the other by more than
# this share of the terms that the constraint is summed from, and NONZERO noises.
INCLUDED = 1e-11

# A recurrence nests two levels for each step. One of more steps than this is better a matrix.
MAX_DEPTH = 100_000

# The largest dense array that a step may form. A factorization needs about three of them.
MAX_DENSE_BYTES = 4 * 2**30

# Data beyond these magnitudes overflow or vanish when they are squared twice.
MAX_MAGNITUDE = 1e75
MIN_MAGNITUDE = 1e-75

# A step holds some dozens of vectors of the unknowns, and at this length each takes 0.8 GB.
MAX_UNKNOWNS = 10**8
