"""Measuring classifiers and retrieval on frozen features."""
