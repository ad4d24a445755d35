"""Selecting the subject of an enrollment image or video, selecting their keyframes, and guiding their pose."""
