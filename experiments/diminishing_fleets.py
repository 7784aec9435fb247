"""What `recommended(diminishing=True)` gains on fleets whose returns do diminish.

Five regions of twelve levels share 30 units, and a method makes 200 measurements.

Usage: python experiments/diminishing_fleets.py [PATHS]. About a minute with the default of 512.
"""

import sys

import numpy as np
from realistic_fleets import covered

import jaxdpr as jd
from jaxdpr import curves

X = np.arange(12)
MIXED = np.array(
    [
        200 - 8 * X,
        30 + 150 / (1 + X),
        90 * np.exp(-X / 2) + 100 - 3 * X,
        300 * (1 - X / 14) ** 2,
        60 + np.maximum(100 - 30 * X, 40 - 4 * X),
    ]
)
COSTS = {
    "exponentials": 20 + 170 * np.exp(-X / np.c_[[1.5, 2.5, 4, 6, 9]]),
    "powers": 20 + 170 * (1 + X) ** -np.c_[[0.3, 0.6, 1, 1.5, 2.2]],
    "lines that level off": 20 + 170 * np.maximum(1 - X / np.c_[[2, 4, 6, 9, 11]], 0),
    "five different forms": MIXED,
    "the same, of different sizes": MIXED * np.c_[[3, 2, 1, 0.5, 0.3]],
    "Gaussian tails": 20
    + np.c_[[900, 500, 700, 300, 1200]] * np.exp(-((1 + X / np.c_[[4, 6, 9, 12, 20]]) ** 2)),
}

if __name__ == "__main__":
    suite = {name: curves.Fleet(truth, 20.0, 30) for name, truth in COSTS.items()}
    methods = {"plain": curves.recommended(), "diminishing": curves.recommended(diminishing=True)}
    paths = int(sys.argv[1]) if len(sys.argv) > 1 else 512
    result = jd.run(
        suite, methods, steps=200, paths=paths, record=[200], metrics={"covered": covered}
    )
    print(jd.table(result, "opportunity_cost"), end="\n\n")
    print(jd.table(jd.compare(result, "opportunity_cost", "plain"), "opportunity_cost"), end="\n\n")
    print(result["covered"].mean(["path", "step"]).min(["covered_0", "covered_1"]).to_pandas().T)
