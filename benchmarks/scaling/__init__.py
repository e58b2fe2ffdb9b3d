"""How time and memory grow with the sizes and with the graph."""
