"""SwarmSearch in a Tuner of your own: tunes a support vector machine on scikit-learn's handwritten digits."""

import tempfile

from ray import tune
from ray.tune.search import ConcurrencyLimiter
from sklearn.datasets import load_digits
from sklearn.model_selection import StratifiedKFold
from sklearn.svm import SVC

from flocktune.cluster.connection import connect
from flocktune.orchestrator import SwarmSearch

FOLDS = 5


def train_one_fold(config: dict) -> dict[str, float]:
    features, labels = load_digits(return_X_y=True)
    train, held_out = list(StratifiedKFold(FOLDS).split(features, labels))[config["fold"]]
    model = SVC(C=config["C"], gamma=config["gamma"], kernel=config["kernel"]).fit(features[train], labels[train])
    return {"accuracy": model.score(features[held_out], labels[held_out])}


if __name__ == "__main__":
    swarm = SwarmSearch(folds=FOLDS, points_to_evaluate=[{"C": 1.0, "gamma": 1e-4, "kernel": "rbf"}])
    # connect(None) is a private local Ray; your own ray.init() works as well.
    with connect(None), tempfile.TemporaryDirectory() as storage:
        tune.Tuner(
            train_one_fold,
            param_space={
                "C": tune.loguniform(1e-2, 1e3),
                "gamma": tune.loguniform(1e-6, 1e-1),
                "kernel": tune.choice(["rbf", "poly"]),
            },
            tune_config=tune.TuneConfig(
                metric="accuracy",
                mode="max",
                search_alg=ConcurrencyLimiter(swarm, 2),
                num_samples=50,
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(storage_path=storage, verbose=0),
        ).fit()
    print(f"Best: {swarm.best_config}, accuracy {swarm.study.best.score:.3f}")
