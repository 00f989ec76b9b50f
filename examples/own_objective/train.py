"""Tunes a blend of three scikit-learn classifiers on the handwritten digits that ship with it."""

from sklearn.datasets import load_digits
from sklearn.ensemble import VotingClassifier
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import StratifiedKFold
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

FEATURES, LABELS = load_digits(return_X_y=True)
FOLDS = list(StratifiedKFold(5).split(FEATURES, LABELS))


def score(params: dict, fold: int) -> dict[str, float]:
    train, held_out = FOLDS[fold]
    members = {
        "ridge": RidgeClassifier(alpha=params["alpha"]),
        "bayes": GaussianNB(),
        "neighbours": KNeighborsClassifier(params["neighbours"]),
    }
    model = VotingClassifier(list(members.items()), weights=[params["weights"][name] for name in members])
    model.fit(FEATURES[train], LABELS[train])
    return {"accuracy": model.score(FEATURES[held_out], LABELS[held_out])}
