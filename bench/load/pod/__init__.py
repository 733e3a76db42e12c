"""What runs inside the benchmark's pods. It travels there as a zip, and imports nothing of the host's side."""
