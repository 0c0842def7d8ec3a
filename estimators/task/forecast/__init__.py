"""Forecasting the unknown parameters: their mean, and each row's predictive distribution."""
