"""The training loop, optimizers and networks that both halves share."""
