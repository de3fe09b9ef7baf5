"""Methods that guess a minimizer of a scaled program: HiGHS, cone solvers, Newton's method and a
dual active-set method. No guess is believed."""
