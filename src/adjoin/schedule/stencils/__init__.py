"""Overlapped tiles for a CPU, in which the stages of a stencil, and several of its steps, share one visit to memory."""
