from ._batches import InBatches as InBatches
from ._bayes.method import (
    Smooth as Smooth,
    recommended as recommended,
    smooth_posterior as smooth_posterior,
)
from ._bayes.monotone import (
    monotone_estimate as monotone_estimate,
    monotone_interval as monotone_interval,
)
from ._bayes.sigmoids import DoseResponse as DoseResponse
from ._belief import Belief as Belief
from ._decisions.objectives import (
    Among as Among,
    Best as Best,
    Decision as Decision,
    Entropy as Entropy,
    FleetCost as FleetCost,
    Price as Price,
    Revenue as Revenue,
    Target as Target,
)
from ._decisions.spending import Spending as Spending
from ._dprr.candidates import Candidates as Candidates
from ._dprr.methods import DP as DP, DPR as DPR, DPRR as DPRR
from ._dprr.pool import Pool as Pool
from ._dprr.transitions import (
    posterior as posterior,
    posterior_mean as posterior_mean,
    regenerate as regenerate,
    resample as resample,
)
from ._dprr.values import knowledge_gradient as knowledge_gradient
from ._gaussian import Gaussian as Gaussian
from ._known import Known as Known
from ._methods import (
    CurveMethod as CurveMethod,
    CurveState as CurveState,
    Isotonic as Isotonic,
    RawMeans as RawMeans,
)
from ._noise.model import Noise as Noise
from ._noise.outcomes import Binomial as Binomial, Poisson as Poisson
from ._normal import Normal as Normal
from ._policies.heuristics import (
    ConfidenceBound as ConfidenceBound,
    EpsilonGreedy as EpsilonGreedy,
    Greedy as Greedy,
    ThompsonSampling as ThompsonSampling,
)
from ._policies.knowledge_gradient import KnowledgeGradient as KnowledgeGradient
from ._policies.ocba import OCBA as OCBA
from ._policies.policy import (
    Knowledge as Knowledge,
    Policy as Policy,
    Proportions as Proportions,
    Random as Random,
    RoundRobin as RoundRobin,
    Schedule as Schedule,
)
from ._priors import SortedUniform as SortedUniform
from ._problems import Fleet as Fleet, NoisyCurve as NoisyCurve
from ._regions import (
    in_each_region as in_each_region,
    in_measured_region as in_measured_region,
    start_each_region as start_each_region,
)
from ._shapes import (
    Diminishing as Diminishing,
    Monotone as Monotone,
    Ordered as Ordered,
    Shape as Shape,
    Surface as Surface,
)
