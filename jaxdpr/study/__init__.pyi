from ._analysis.estimates import (
    bias as bias,
    convergence_rate as convergence_rate,
    coverage as coverage,
    quantile as quantile,
    rmse as rmse,
)
from ._analysis.ranking import rank as rank
from ._analysis.scoreboard import Scoreboard as Scoreboard
from ._analysis.summaries import compare as compare, summarize as summarize, tidy as tidy
from ._analysis.tables import table as table
from ._branches import CostlyBranchWarning as CostlyBranchWarning
from ._dry_run import dry_run as dry_run
from ._execute.stopping import TargetWarning as TargetWarning
from ._run import NonFiniteWarning as NonFiniteWarning, run as run

# A lazy name must come from inside its package, and `_simulate` imports the protocol.
from ._simulate import Method as Method, Problem as Problem, Snapshot as Snapshot
from ._storage.files import StoreError as StoreError
from ._storage.reading import open_store as open_store
