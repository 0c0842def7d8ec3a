"""Decisions on public data sets, split in time order, beside a practitioner's methods."""
