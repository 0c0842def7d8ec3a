"""The controllers that the learned ones are measured against."""
