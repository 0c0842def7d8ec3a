"""Model predictive control, and the closed loop that judges a controller."""
