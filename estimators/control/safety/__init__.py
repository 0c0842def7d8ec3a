"""The safety step, which corrects an action that would break a limit."""
