"""adjoin.numpy."""
