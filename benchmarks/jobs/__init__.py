"""Whole jobs in the plainest form that users write them, on Adjoin and its peers."""
