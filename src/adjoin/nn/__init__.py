"""Activations, convolutions, pooling and normalisations."""

__all__: list[str] = []
