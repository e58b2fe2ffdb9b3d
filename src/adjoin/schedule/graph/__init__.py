"""Passes on the graph, and its translation into nests."""
