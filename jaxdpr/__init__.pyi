from . import (
    curves as curves,
    data as data,
    design as design,
    plot as plot,
    stepsizes as stepsizes,
    study as study,
)
from .isotonic import (
    concave_regression as concave_regression,
    isotonic_regression as isotonic_regression,
)
from .study import (
    Method as Method,
    Problem as Problem,
    compare as compare,
    rank as rank,
    run as run,
    summarize as summarize,
    table as table,
)
from .study._branches import rarely as rarely
from .study._contract import ContractError as ContractError, check_contract as check_contract
from .study._replay import replay as replay
from .tuning import tune as tune

__version__: str
