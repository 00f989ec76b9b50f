import numpy as np
import pytest
from ray import tune

from flocktune.orchestrator.execution.domains import TuneSpace


def values_of(domain):
    space = TuneSpace({"x": domain})
    return [space.to_config(space.space.decode(np.array([at])))["x"] for at in np.linspace(0, 1, 500)]


@pytest.mark.parametrize(
    "domain",
    [
        tune.randint(-2, 3),
        tune.randint(4, 5),
        tune.qrandint(0, 12, 4),
        tune.qrandint(1, 4),
        tune.lograndint(1, 9),
        tune.qlograndint(2, 16, 2),
        tune.quniform(0.5, 2, 0.25),
        tune.qloguniform(0.25, 2, 0.25),
        tune.choice([None, "a", (1, 2)]),
    ],
)
def test_a_discrete_domain_has_the_values_that_tune_itself_draws(domain):
    drawn = {domain.sample(random_state=np.random.default_rng(seed)) for seed in range(600)}
    assert set(values_of(domain)) == drawn


@pytest.mark.parametrize("domain", [tune.uniform(-1, 3), tune.loguniform(1e-5, 1e-1), tune.randn(5, 2)])
def test_a_continuous_domain_has_the_quartiles_of_tunes_own_draws(domain):
    drawn = domain.sample(size=50_000, random_state=np.random.default_rng(0))
    assert np.percentile(values_of(domain), [25, 50, 75]) == pytest.approx(
        np.percentile(drawn, [25, 50, 75]), 0.08, 1e-5 if domain.lower == 1e-5 else 0.03
    )


@pytest.mark.parametrize(
    ("entry", "message"), [(tune.grid_search([1, 2]), "can't follow a grid"), (tune.sample_from(len), "no range")]
)
def test_what_a_swarm_cannot_search_is_named(entry, message):
    with pytest.raises(ValueError, match=f"net/x: .*{message}"):
        TuneSpace({"net": {"x": entry}})
