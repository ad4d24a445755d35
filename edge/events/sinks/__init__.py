"""The sinks: destinations for events, each with its own queue and thread."""
