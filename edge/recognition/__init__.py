"""Template extraction from a normalized crop, and open-set identification against a gallery."""
