"""An interior-point method that goes on where a solver stopped, until only rounding is left."""
