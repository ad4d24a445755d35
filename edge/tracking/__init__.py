"""Multi-object tracking of ears, and identification of each track from several frames."""
