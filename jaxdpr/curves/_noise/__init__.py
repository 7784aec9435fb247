"""How measurements scatter about a curve: outcomes, the estimate of noise, and intervals."""
