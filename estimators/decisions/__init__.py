"""The decision half: estimators that map features to decisions."""
