"""What users are promised: the examples of the manual, and the public names."""
