"""Checking a new bundle on the gallery of a device, installing it, and rolling it back."""
