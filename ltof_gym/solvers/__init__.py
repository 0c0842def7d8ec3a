"""Thin wrappers that give each solver one calling convention and one set of statuses."""
