"""Why a set is what it is, in the user's terms: duals, tight constraints, and causes of failure."""
