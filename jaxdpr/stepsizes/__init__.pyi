from ._optimizers import scale_by_bakf as scale_by_bakf, scale_by_rule as scale_by_rule
from ._rule import Known as Known, Rule as Rule, Step as Step, Table as Table, Visit as Visit
from ._rules.adaptive import (
    IDBD as IDBD,
    Benveniste as Benveniste,
    Kesten as Kesten,
    Saridis as Saridis,
    TriggLeach as TriggLeach,
)
from ._rules.bakf import BAKF as BAKF, KnownSigmaBAKF as KnownSigmaBAKF, OracleBAKF as OracleBAKF
from ._rules.kalman import Kalman as Kalman
from ._rules.mixture import FilterMixture as FilterMixture, recommended as recommended
from ._rules.osavi import OSAVI as OSAVI
from ._rules.schedules import (
    Constant as Constant,
    GivenSequence as GivenSequence,
    Harmonic as Harmonic,
    McClain as McClain,
    Polynomial as Polynomial,
    SampleMean as SampleMean,
    Schedule as Schedule,
    SearchThenConverge as SearchThenConverge,
)
from ._series import Smoothed as Smoothed, Tracked as Tracked, smooth as smooth, track as track
from ._signals import (
    Concave as Concave,
    ConstantSignal as ConstantSignal,
    Decaying as Decaying,
    DelayedRise as DelayedRise,
    Jump as Jump,
    RandomWalk as RandomWalk,
)
from ._theory import (
    ExactError as ExactError,
    OracleBounds as OracleBounds,
    exact_error as exact_error,
    oracle_stepsizes as oracle_stepsizes,
)
from ._tracking import NoisySignal as NoisySignal
from ._value_iteration import FiniteMDP as FiniteMDP, OneState as OneState
