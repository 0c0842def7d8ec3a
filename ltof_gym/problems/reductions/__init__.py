"""Transformations of a problem into one that is easier to learn or to solve."""
