"""The web UI in Chromium. These tests share one browser and one camera service, so they run in one process."""
