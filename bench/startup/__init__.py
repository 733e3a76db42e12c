"""What injection adds to a pod's start and to its disk."""
