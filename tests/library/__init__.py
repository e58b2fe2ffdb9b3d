"""`adjoin.random`, `adjoin.special` and `adjoin.nn`."""
