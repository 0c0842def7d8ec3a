"""What the estimators of decisions share."""
