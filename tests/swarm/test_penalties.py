import math
import sys

import pytest

from flocktune.orchestrator import Study
from flocktune.search_spaces import Choice, Space


@pytest.mark.parametrize("penalty", [-1e30, -sys.float_info.max])
def test_a_huge_penalty_does_not_blur_the_real_scores(penalty):
    scores = [*[math.nan] * 7, 0.5, 0.25, penalty, 0.5]
    for seed in range(20):
        study = Study(Space({"option": Choice(range(len(scores)))}), folds=1, seed=seed)
        while job := study.ask():
            study.tell(job, scores[job.params["option"]])
        assert study.best.score == 0.5
