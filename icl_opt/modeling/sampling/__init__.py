"""Random points of a set: uniform ones by hit-and-run, and otherwise points near its own."""
