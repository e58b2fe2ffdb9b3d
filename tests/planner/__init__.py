"""Automatic plans for a CPU, and the code that is made from them."""
