"""`earedge bench`: speed, memory and model size on this device."""
