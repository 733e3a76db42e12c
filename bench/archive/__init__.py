"""Measures a search of a day of 500 pods in the archive."""
