"""The composition root, the runners that it drives, and the `Service` and `Office` classes."""
