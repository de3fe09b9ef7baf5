"""From a guess to a point that meets the optimality conditions to rounding: an active-set Newton
method, and for degenerate cones the end of the central path."""
