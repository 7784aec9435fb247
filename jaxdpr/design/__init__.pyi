from ._applications.bandit import LinearBandit as LinearBandit, LinUCB as LinUCB
from ._applications.descent import (
    GradientDescent as GradientDescent,
    NoisyGradient as NoisyGradient,
)
from ._applications.pricing import (
    LeastSquaresPricing as LeastSquaresPricing,
    LinearDemand as LinearDemand,
)
from ._intervals.confidence_sets import (
    Compensated as Compensated,
    Ellipsoid as Ellipsoid,
    Interval as Interval,
    RootEstimate as RootEstimate,
)
from ._intervals.critical_values import critical_value as critical_value
from ._intervals.self_normalization import (
    SelfNormalizer as SelfNormalizer,
    self_normalized_interval as self_normalized_interval,
)
from ._least_squares.recursive import LeastSquares as LeastSquares
from ._least_squares.regression import (
    AdaptiveRegression as AdaptiveRegression,
    LinearModel as LinearModel,
)
from ._least_squares.whole_series import (
    eigenvalue_ratio as eigenvalue_ratio,
    recursive_least_squares as recursive_least_squares,
)
from ._noise import (
    AR1 as AR1,
    Errors as Errors,
    Independent as Independent,
    MartingaleDifference as MartingaleDifference,
)
from ._roots.advice import Advice as Advice, advise as advise
from ._roots.methods import (
    FixedDesign as FixedDesign,
    IteratedLeastSquares as IteratedLeastSquares,
    LaiRobbins as LaiRobbins,
    StochasticApproximation as StochasticApproximation,
)
from ._roots.problems import (
    Goal as Goal,
    LinearResponse as LinearResponse,
    MultivariateResponse as MultivariateResponse,
    NonlinearResponse as NonlinearResponse,
)
