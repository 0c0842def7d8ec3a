"""The time and peak memory of every public entry point, on small, usual and tenfold inputs."""
