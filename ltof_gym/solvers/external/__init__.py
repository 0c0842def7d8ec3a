"""Third-party solvers, one file each, behind one set of statuses."""
