"""The fixed workloads by which speed is judged, beside every peer."""
