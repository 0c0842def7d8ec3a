"""The saved-model format."""
