"""What every rule must do."""

import inspect

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxdpr as jd
from jaxdpr import stepsizes as ss
from jaxdpr.stepsizes._rules.adaptive import LearnedStepsize
from tests.stepsizes import reference as ref

STEPS = 60
GIVEN = np.random.default_rng(0).uniform(size=STEPS)


def sample_mean():
    return ref.schedule(lambda n: 1 / n)


CASES = {
    "sample mean": (ss.SampleMean(), sample_mean),
    "constant": (ss.Constant(0.3), lambda: ref.schedule(lambda n: 0.3)),
    "polynomial": (ss.Polynomial(0.6), lambda: ref.schedule(lambda n: n**-0.6)),
    "harmonic": (ss.Harmonic(7), lambda: ref.schedule(lambda n: 7 / (7 + n - 1))),
    "McClain": (ss.McClain(0.05), lambda: ref.mcclain(0.05)),
    "search then converge": (
        ss.SearchThenConverge(0.9, 3, 40, 0.8),
        lambda: ref.schedule(lambda n: 0.9 * (40 / n + 3) / (40 / n + 3 + n**0.8 - 1)),
    ),
    "given": (ss.GivenSequence(GIVEN), lambda: ref.schedule(lambda n: GIVEN[n - 1])),
    "Kesten": (ss.Kesten(4), lambda: ref.kesten(4)),
    "Saridis": (ss.Saridis(0.2, 0.8, 0.1, decay=0.3), lambda: ref.saridis(0.2, 0.3, 0.8, 0.1)),
    "Benveniste": (ss.Benveniste(0.05, 0.3, 0.1), lambda: ref.benveniste(0.05, 0.3, 0.1)),
    "Trigg and Leach": (ss.TriggLeach(0.2), lambda: ref.trigg_leach(0.2)),
    "IDBD": (ss.IDBD(0.3, 0.4, 0.2), lambda: ref.idbd(0.3, 0.4, 0.2)),
    "Kalman": (ss.Kalman(2.0, 0.5), lambda: ref.kalman(2.0, 0.25)),
    "Kalman, q estimated": (ss.Kalman(2.0), lambda: ref.kalman(2.0)),
    "BAKF": (ss.BAKF(), lambda: ref.bakf(sample_mean())),
    "BAKF, adaptive inside": (ss.BAKF(ss.Kesten(2)), lambda: ref.bakf(ref.kesten(2))),
    "known σ": (ss.KnownSigmaBAKF(2.0, ss.McClain()), lambda: ref.bakf(ref.mcclain(0.1), 2.0)),
    "oracle": (
        ss.OracleBAKF(ss.Concave(5, 20), 2.0),
        lambda: ref.oracle(lambda k: 5 * (1 - np.exp(-k / 20)), 2.0),
    ),
    "recommended": (ss.recommended(), ref.filter_mixture),
    "OSAVI": (ss.OSAVI(0.8), lambda: ref.osavi(0.8)),
    "OSAVI, known rewards": (ss.OSAVI(0.8, 1.5, 2.0), lambda: ref.osavi(0.8, (1.5, 4.0))),
}
in_float32 = eqx.filter_jit(ss.smooth)  # an untraced call would work in float64
every_rule = pytest.mark.parametrize("name", CASES)

SERIES = np.linspace(2, 6, STEPS) + np.random.default_rng(1).standard_normal(STEPS)
HARD = np.float32([SERIES, 0 * SERIES, 0 * SERIES + 3, SERIES * 1e-20, SERIES * 1e20])


def test_the_suite_covers_every_public_rule():
    public = (getattr(ss, name) for name in ss.__all__)
    rules = {x for x in public if inspect.isclass(x) and issubclass(x, ss.Rule)}
    tested = {type(rule) for rule, _ in CASES.values()}
    assert rules - {ss.Rule, ss.Schedule, LearnedStepsize} == tested


@every_rule
def test_steps_follow_the_equations_and_stay_in_range(name):
    rule, reference = CASES[name]
    estimate, stepsize = map(np.asarray, in_float32(rule, HARD))
    np.testing.assert_allclose(
        [estimate[0], stepsize[0]], ref.smooth(reference(), SERIES), rtol=1e-4, atol=1e-5
    )
    assert ((stepsize >= 0) & (stepsize <= 1)).all()
    assert np.isfinite(estimate).all()
    np.testing.assert_array_equal(estimate[1:3], HARD[1:3])


@every_rule
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_state_keeps_its_shapes_and_dtypes(name, dtype, float64):
    rule, _ = CASES[name]
    rule, zeros = jax.tree.map(lambda x: jnp.asarray(x, dtype), rule), jnp.zeros((2, 3), dtype)
    before = jax.eval_shape(lambda: rule.smoother(ss.Known(), zeros))
    after = jax.eval_shape(lambda state: rule.advance(state, zeros, *jnp.int32([1, 1])), before)
    assert eqx.tree_equal(before, after)
    assert {leaf.shape for leaf in jax.tree.leaves(after)} == {(2, 3)}
    assert {leaf.dtype.name for leaf in jax.tree.leaves(after)} <= {dtype, "int32"}


@pytest.mark.parametrize("name", [name for name in CASES if jax.tree.leaves(CASES[name][0])])
def test_gradients_are_finite_and_right(name):
    @jax.jit
    @jax.value_and_grad
    def loss(rule, series):
        estimate, stepsize = ss.smooth(rule, series)
        return jnp.mean(estimate / (1e-30 + series.max(axis=1, keepdims=True)) + stepsize)

    rule, _ = CASES[name]
    assert all(np.isfinite(slope).all() for slope in jax.tree.leaves(loss(rule, HARD)[1]))

    ordinary = HARD[[0] * len(HARD)]
    slopes = jax.tree.map(
        lambda slope, x: np.sum(np.asarray(slope) * x), loss(rule, ordinary)[1], rule
    )

    def in_float64(factor):  # which allows a difference too short to straddle a clip
        estimate, stepsize = ss.smooth(jax.tree.map(lambda x: x * factor, rule), HARD[0])
        return np.mean(estimate / HARD[0].max() + stepsize)

    difference = (in_float64(1 + 1e-7) - in_float64(1 - 1e-7)) / 2e-7
    assert float(sum(jax.tree.leaves(slopes))) == pytest.approx(difference, rel=1e-3, abs=1e-5)


@every_rule
def test_optax_on_half_squared_error_is_the_smoother(name, float64):
    rule, reference = CASES[name]
    optimizer = optax.chain(ss.scale_by_rule(rule), optax.scale_by_learning_rate(1.0))

    def descend(carry, y):
        params, state = carry
        updates, state = optimizer.update(jax.grad(optax.l2_loss)(params, y), state, params)
        params = optax.apply_updates(params, updates)
        return (params, state), params

    start = jnp.array(-1.0)
    _, path = jax.lax.scan(descend, (start, optimizer.init(start)), SERIES)
    np.testing.assert_allclose(path, ref.smooth(reference(), SERIES, -1.0)[0], rtol=1e-10)


def test_a_study_follows_the_equations_too():
    result = jd.run(
        ss.NoisySignal(SERIES, sigma=0.0),
        {name: rule for name, (rule, _) in CASES.items()},
        steps=STEPS,
        paths=1,
        record=range(1, STEPS),
        progress=False,
    ).isel(path=0)
    for name, (_, reference) in CASES.items():
        own = result.sel(algorithm=name)
        np.testing.assert_allclose(
            [own["error"] + SERIES, own["stepsize"]],
            ref.smooth(reference(), SERIES),
            rtol=1e-4,
            atol=1e-5,
            err_msg=name,
        )


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ss.Constant(1.5), r"stepsize must be in \[0, 1\]"),
        (lambda: ss.Polynomial(0.5), r"power must be in \(0.5, 1\]"),
        (lambda: ss.Harmonic(0), "scale must be positive"),
        (lambda: ss.McClain(1), r"target must be in \[0, 1\)"),
        (lambda: ss.GivenSequence([1, 1.2]), "largest of stepsizes"),
        (lambda: ss.GivenSequence([1, np.nan]), "at index 1"),
        (lambda: ss.Saridis(rate=-1), "rate must be non-negative"),
        (lambda: ss.BAKF(inner=0.1), "inner must be an instance of Rule"),
        (lambda: ss.Kalman(1, -1), "process_sigma must be non-negative"),
        (lambda: ss.OSAVI(1), r"discount must be in \[0, 1\)"),
        (lambda: ss.OracleBAKF(ss.RandomWalk()), "its optimal rule is Kalman"),
        (lambda: ss.smooth(ss.Kalman(), SERIES), "pass sigma="),
        (lambda: ss.smooth(ss.GivenSequence([1, 0.5]), SERIES), "2 values, too few for 60"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()
