"""Better scaled and smaller forms of a program, each with its way there and back."""
