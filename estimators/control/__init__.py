"""The control half: estimators that map observations to actions."""
