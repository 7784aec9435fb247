"""Stage 1: a study's arguments are checked, and sorted into the programs that will run it."""
