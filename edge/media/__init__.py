"""Photos, video files and cameras: reading, drawing and recording."""
