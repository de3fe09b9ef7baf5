"""The search for certificates that there is no answer: Farkas multipliers for an empty set, and a
recession direction for a loss with no minimizer."""
