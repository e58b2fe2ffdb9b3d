"""The compile driver: from a graph and its arguments to an `Executable`, and from that to code that can be called."""
