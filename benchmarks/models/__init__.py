"""Layers of real models that the yardstick lacks."""
