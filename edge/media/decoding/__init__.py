"""Decoding video packets with FFmpeg, in software or in hardware."""
