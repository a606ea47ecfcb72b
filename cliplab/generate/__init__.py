"""CLIP as a part of larger systems: captions, answers and images."""
