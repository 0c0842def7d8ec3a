"""The policy network: from an observation to an admissible action."""
