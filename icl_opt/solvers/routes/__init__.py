"""Ways to the set of all minimizers. Each suits one kind of program, and ends in a certificate."""
