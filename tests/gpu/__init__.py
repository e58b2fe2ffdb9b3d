"""The CUDA target, on the emulator or on a real GPU."""
