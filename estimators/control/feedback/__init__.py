"""What stands between a policy and a real plant: the observer, and the loop around it."""
