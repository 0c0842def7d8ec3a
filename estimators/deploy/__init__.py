"""Running, saving and exporting fitted modules."""
