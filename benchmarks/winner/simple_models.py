"""What a careful user tries first: four models of the joined features, each tuned on the search's folds."""

from functools import partial
from itertools import product

import numpy as np
from lightgbm import LGBMClassifier
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, f1_score
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC


def score(labels, predicted):
    return (accuracy_score(labels, predicted) + f1_score(labels, predicted, average="macro")) / 2


# Each fits on (x, y), and yields every setting of its grid, or only the `chosen` one, with its classes for `new`.


def logistic_regression(x, y, new, chosen=None):
    model = LogisticRegression(max_iter=1000, warm_start=True)
    for alpha in [chosen] if chosen else np.logspace(3, -1, 9):
        yield alpha, model.set_params(alpha=alpha).fit(x, y).predict(new)


def svm(x, y, new, chosen=None):
    """The RBF kernel, computed here because libsvm's own is many times slower."""
    among, to_new = (euclidean_distances(each, x, squared=True).astype(float) / x.shape[1] for each in (x, new))
    for gamma in [chosen[0]] if chosen else (0.1, 0.3, 1, 3):
        kernel, new_kernel = np.exp(-gamma * among), np.exp(-gamma * to_new)
        for c in [chosen[1]] if chosen else (1, 3, 10, 30):
            yield (gamma, c), SVC(C=c, kernel="precomputed").fit(kernel, y).predict(new_kernel)


def extra_trees(x, y, new, chosen=None):
    forest = partial(ExtraTreesClassifier, 500 if chosen else 100, random_state=0)
    for features, leaf in [chosen] if chosen else product(("sqrt", 0.2), (1, 3)):
        yield (features, leaf), forest(max_features=features, min_samples_leaf=leaf).fit(x, y).predict(new)


def gradient_boosting(x, y, new, chosen=None):
    fixed = {"learning_rate": 0.1, "colsample_bytree": 0.2, "max_bin": 63, "n_jobs": 1, "verbose": -1}
    for leaves, randomized in [chosen[:2]] if chosen else ((6, False), (6, True), (24, True)):
        rounds = [chosen[2]] if chosen else (50, 100, 200, 300)
        model = LGBMClassifier(n_estimators=rounds[-1], num_leaves=leaves, extra_trees=randomized, **fixed).fit(x, y)
        for count in rounds:
            yield (leaves, randomized, count), model.booster_.predict(new, num_iteration=count).argmax(axis=1)


SIMPLE_MODELS = {
    each.__name__.replace("_", "-"): each for each in (logistic_regression, svm, extra_trees, gradient_boosting)
}


def joined_features(dataset):
    return np.hstack([modality.values[modality.offsets[:-1]] for modality in dataset.open_table()])


def tuned_predictions(model, dataset):
    """One-hot, for the test part. Like the winner, it learns from the validation rows too."""
    features, labels, split = joined_features(dataset), dataset.labels, dataset.split

    def fit(fold, new, chosen=None):
        rows = split.fitted(fold, stops_early=False)
        scale = StandardScaler().fit(features[rows]).transform
        return model(scale(features[rows]), labels[rows], scale(features[new]), chosen)

    totals = {}
    for fold, held_out in enumerate(split.folds):
        for setting, predicted in fit(fold, held_out):
            totals[setting] = totals.get(setting, 0) + score(labels[held_out], predicted)
    ((_, predicted),) = fit(None, split.test, max(totals, key=totals.get))
    return np.eye(len(dataset.classes))[predicted]
