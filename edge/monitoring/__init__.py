"""Status, metrics, diagnostics and camera placement."""
