"""The parts of a learned controller."""
