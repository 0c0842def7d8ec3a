"""What a decision method trains on: the task, its natural units and its networks."""
