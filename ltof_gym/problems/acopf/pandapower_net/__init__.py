"""Reading a pandapower net, and writing a dispatch into a copy of it."""
