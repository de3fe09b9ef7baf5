"""The search for a small stream on which two learners differ."""
