"""Schedules by hand: TVM's primitives, which check what they are asked and record it for the planner."""
