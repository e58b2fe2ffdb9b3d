"""Programs for those who work on Adjoin."""
