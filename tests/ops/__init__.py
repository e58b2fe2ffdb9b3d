"""`topi` and the catalogue of operators."""
