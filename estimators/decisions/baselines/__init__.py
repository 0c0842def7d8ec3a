"""The estimators that the learned ones are measured against."""
