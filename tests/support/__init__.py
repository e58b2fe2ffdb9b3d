"""What the tests share: oracles, generators of programs, and the emulator of a GPU. It holds no test."""

from pathlib import Path

ROOT = Path(__file__).parents[2]  # of the checkout
