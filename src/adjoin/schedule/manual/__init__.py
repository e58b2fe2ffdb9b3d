"""The kernels of the stages that the user scheduled."""
