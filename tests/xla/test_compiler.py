"""Plain mode uses nothing undocumented, and gives the same results."""

import numpy as np
import pytest

from jaxdpr._xla.compiler import NEWEST_CHECKED, is_plain
from tests.xla import sampler

NEXT_PATCH = (*NEWEST_CHECKED[:2], NEWEST_CHECKED[2] + 1)
# A JAX that has dropped the attribute and every option.
WITHOUT_THE_UNDOCUMENTED = """if True:
    import runpy, sys, jax
    sys.modules["jax.experimental.xla_metadata"] = None
    def jit(function, jit=jax.jit, **options):
        assert not options.get("compiler_options")
        return jit(function, **options)
    jax.jit = lambda *function, **options: (
        jit(*function, **options) if function else lambda function: jit(function, **options)
    )
    runpy.run_module("tests.xla.sampler", run_name="__main__")
"""


@pytest.mark.parametrize(
    ("setting", "version", "plain"),
    [
        ("", (0, 10, 2), False),
        ("", NEWEST_CHECKED, False),
        ("", NEXT_PATCH, True),
        ("1", NEWEST_CHECKED, True),
        ("0", NEXT_PATCH, False),
    ],
)
def test_the_setting_wins_and_otherwise_the_version_decides(setting, version, plain):
    assert is_plain(setting, version) == plain


def test_another_setting_is_refused():
    with pytest.raises(ValueError, match="JAXDPR_PLAIN must be 1, 0 or unset, got 'yes'"):
        is_plain("yes", NEWEST_CHECKED)


def test_a_newer_jax_turns_it_on(python, monkeypatch):
    monkeypatch.delenv("JAXDPR_PLAIN", raising=False)
    script = f"""if True:
        import jax
        jax.__version_info__ = {NEXT_PATCH}
        from jaxdpr._xla.compiler import PLAIN
        print(PLAIN)
    """
    assert python("-c", script).communicate()[0] == "True\n"


def test_plain_mode_gives_the_same_results(python, monkeypatch, tmp_path):
    expected = sampler.results()
    monkeypatch.setenv("JAXDPR_PLAIN", "1")
    assert python("-c", WITHOUT_THE_UNDOCUMENTED, tmp_path / "plain.npz").wait() == 0
    with np.load(tmp_path / "plain.npz") as plain:
        for name, values in expected.items():
            np.testing.assert_allclose(plain[name], values, rtol=1e-4, atol=1e-6, err_msg=name)
