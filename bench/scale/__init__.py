"""The operator at the size of a fleet: simulated sidecars on the real watch, in the kind cluster."""
