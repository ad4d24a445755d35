"""One frame generator for each kind of camera. Each ends by raising EarEdgeError with the cause."""
