"""Fitting a plant to its log."""
