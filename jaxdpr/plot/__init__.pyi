from ._maps import heatmap as heatmap, measurements as measurements, surface as surface
from ._over_steps import (
    convergence as convergence,
    coverage as coverage,
    differences as differences,
    stepsizes as stepsizes,
)
from ._paths import actions as actions, belief as belief, curve as curve
