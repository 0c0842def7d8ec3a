"""Tables as they come, turned into the finite numbers that a task holds."""
