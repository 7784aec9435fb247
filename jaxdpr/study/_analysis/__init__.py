"""Stage 4: statistics over the paths of a result, with their Monte Carlo errors."""
