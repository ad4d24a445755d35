"""Board detection, board profiles, sensors and installers."""
