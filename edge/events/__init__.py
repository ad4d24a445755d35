"""Event types, the dispatcher and the sinks."""
