"""The planner: from a graph to a plan for each kernel, and from those to loops. `planner.py` has the whole order."""
