"""Stand-ins for the draft models other than EAGLE's head."""
