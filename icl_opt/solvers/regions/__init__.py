"""The two forms of a set, the operations on them, and the questions that are put to them."""
