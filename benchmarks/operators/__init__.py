"""Single operators and contractions."""
