"""Input checks, compilation and other plumbing that every layer may use."""
