"""Linear and mixed-integer decisions, by the fastest route that meets the target gap."""
