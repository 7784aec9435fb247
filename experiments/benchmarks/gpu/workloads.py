"""The workloads of the other benchmarks, by the names that they have on a GPU."""

import curves
import design
import fleet
import isotonic
import stepsizes

FITS = {name: isotonic.SHAPES[name] for name in ("W1a", "W1b", "W1c")}
STUDIES = {
    "W2": curves.CASES["W2"],
    "W3": fleet.CASES["W3"],
    "W3r": fleet.CASES["W3-recommended"],
    "W4": stepsizes.CASES["W4"],
    "W5": design.CASES["W5"],
}
NAMES = (*FITS, *STUDIES)
PATHS = 10**6
