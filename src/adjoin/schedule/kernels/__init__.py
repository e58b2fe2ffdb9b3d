"""The plan of a kernel: the record of its choices, its text, and the loops that follow from it."""
