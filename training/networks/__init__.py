"""The torch definitions of the networks."""
