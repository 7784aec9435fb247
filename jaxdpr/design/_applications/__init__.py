"""Three uses of adaptive design: gradient descent, a linear bandit and pricing."""
