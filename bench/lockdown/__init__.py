"""The benchmark of how soon a Lockdown takes hold: `make bench-lockdown`."""
