"""The cores, devices and memory that work can be given to."""
