"""The tolerances and the size limits of `verify`, with their reasons.

Distances are shares of the problem's radius, and losses are shares of how much they vary over it
(see `whitening` and `scaled_task`), so no verdict depends on the units of the losses or the data.
"""

# Exact sets are compared by containment. A difference that it finds refutes a theorem only from
# this distance on, which is far beyond the rounding errors of two well-conditioned points.
EXACT_DISTANCE = 1e-6

# Rounding in the data turns a basis by about this much times the data's condition number. It
# widens EXACT_DISTANCE for badly conditioned data only.
ROUNDING = 1e-14

# A bound on a loss that leaves no interior passes the square root of its error on to the set, and
# a solver's error is 1e-8 or less.
SOLVER_DISTANCE = 1e-3

# A loss at a point of an exact set, against a solver's optimum: ten times the solver's error.
EXACT_VALUE = 1e-7

# A set with no exact rule admits losses up to 1e-6 above the optimum, by another measure of
# variation than the one here.
LOOSE_VALUE = 1e-4

# Two learners need not minimize any one loss, so that the whole width of an inexact set, which is
# the square root of its error, can show in a loss. Only a gap beyond this refutes an equivalence.
LOOSE_GAP = 1e-2

# A slope is a difference over this step. Rounding in the losses is divided by the step, and a
# slope below the step times the curvature goes unseen; this balances the two.
SLOPE_STEP = 1e-6
SLOPE = 1e-6

# Gradient descent stops on a small gradient, which bounds the distance only through the
# condition number.
ITERATION_DISTANCE = 1e-4

# The slacks that give a literal program an interior, tried in turn. The distance that a slack
# alone causes falls with it, and the distance from a set that is too small does not.
SLACKS = (1e-6, 1e-8, 1e-10)

# A distance has stopped falling if a hundredth of the slack leaves this share of it. A square
# leaves 0.1, and an eighth power 0.6.
STALLED = 0.9

# Where the distance still falls at the last slack, its limit is known to this share of it.
EXTRAPOLATION = 0.25

# A loss that bends by this share of the squared distance between two points is not flat between
# them, however little weight it gives to the term that bends.
BEND = 1e-2

# Directions with a singular value below UNSEEN of the largest are seen by no task. Those below
# WEAK are held fixed in literal programs: to rescale them would lift rounding to EXACT_VALUE.
UNSEEN = 1e-14
WEAK = 1e-7

# The radius grows until each loss varies by this share of its value: a solver's error is
# relative to the value, and must stay below the slacks.
VISIBLE = 1e-4

# The radius is at least this share of the point before its terms cancel, and so far above rounding.
BULK = 1e-3

# Probes at this many radii project onto the far ends of a bounded set.
FAR = 30.0

# How many random weightings Proposition 4 is tried with, and the largest ratio of two weights.
WEIGHTINGS = 3
WEIGHT_RATIO = 100.0

# Literal programs hold all earlier tasks, so a longer stream gets them at this many steps.
MAX_LITERAL_STEPS = 12

# Work on all earlier tasks at every step grows as the square of a stream's length. Past this
# length it is done at a few steps only, and so are the literal programs.
MAX_FULL_STEPS = 30
SPOT_CHECKS = 4

# Each limit keeps one solve, the reading of one task's data, or one whitening to about a second.
MAX_LITERAL_ENTRIES = 100_000
MAX_DATA_WORK = 1e9
MAX_WHITENING_WORK = 1e9

# In a literal program, an exponential or power cone costs as much as this many entries.
CONE_ENTRIES = 100

# The optimality conditions of a task take about its rows times its unknowns squared.
MAX_CONDITIONS_WORK = 1e11

# The paper's recursion holds an n × n matrix, and each step costs n³. The first limit counts all
# entries of a matrix variable, and the second those of one column.
MAX_RECURSION_ENTRIES = 1500
MAX_RECURSION_UNKNOWNS = 5000
