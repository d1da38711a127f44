"""The privacy record of a run: what epsilon means here, or why there is none."""

from collections.abc import Sequence

from flwr.serverapp.strategy import Strategy

from fl_sim.federation.config import TrainingConfig
from fl_sim.federation.defence import Defence
from fl_sim.runs.result import SEED_CAVEAT, Privacy

COVERED = ("round", "accuracy", "attack_success", "test_loss", "epsilon", "clip")


def describe(
    config: TrainingConfig,
    defence: Strategy,
    sampling: str,
    rounds: int,
    columns: Sequence[str] = (),
) -> Privacy:
    if not isinstance(defence, Defence):
        return _none(sampling, "fl-sim does not account for a stock Flower strategy")
    if defence.epsilon is None or not defence.ledger.charges:
        return _none(sampling, "the strategy does not add noise to a sum of bounded updates")
    is_local = defence.unit == "example"
    unit = "one example of any client" if is_local else "one client's data"
    if config.attack.is_on:
        if config.attack.pool == config.clients.total:
            return _none(sampling, "every client is in the attackers' pool")
        unit += " (a client outside the attackers' pool)"
    if is_local:
        against, as_published = "anyone, the server included", None
        statement = (
            f"using or not using {unit}, by DP-SGD, and is that of the client that trained most "
            f"often. It holds against {against}. How many examples each client holds is taken as "
            "public."
        )
        without_sampling = defence.epsilon  # it never counts on the cohort's being secret
    else:
        against = "anyone who sees the global models and clip bounds but not who took part"
        change = "replacing" if sampling == "fixed" else "adding or removing"
        cohorts = "fixed-size" if sampling == "fixed" else "Poisson"
        statement = (
            f"{change} {unit}, with {cohorts} sampling. It holds against {against}; the server is "
            "trusted."
        )
        rate = config.clients.per_round / config.clients.total
        as_published = defence.epsilon_as_published(rate, rounds)
        without_sampling = defence.ledger.without_sampling().epsilon(defence.delta)
    statement = f"Epsilon at delta {defence.delta:g} is for {statement}"
    return Privacy(
        epsilon=defence.epsilon,
        statement=statement if config.seed is None else f"{statement} {SEED_CAVEAT}",
        delta=defence.delta,
        unit=defence.unit,
        sampling=sampling,
        against=against,
        secret_noise=config.seed is None,
        epsilon_as_published=as_published,
        epsilon_without_sampling=without_sampling,
        not_covered=[column for column in columns if column not in COVERED],
    )


def _none(sampling: str, why: str) -> Privacy:
    return Privacy(epsilon=None, statement=f"No guarantee: {why}.", sampling=sampling)
