"""The monitor for a file that has none: logistic regression on what was counted up to the landmark."""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from agentrewind_bench._audit.attempts import Flags, Floats, Integers
from agentrewind_bench._audit.transcript import prefix_counts

FOLDS = 5


def baseline_scores(
    counts: list[Integers], success: Flags, group: Integers, active: Flags, landmark: int
) -> Floats | None:
    """Each active attempt is scored by a model that never saw its group. None if a fold leaves only one outcome."""
    features = np.log1p([prefix_counts(each, landmark) for each in counts])
    groups, position = np.unique(group[active], return_inverse=True)
    fold = np.full(len(counts), -1)
    fold[active] = np.random.default_rng(0).permutation(len(groups))[position] % FOLDS
    scores = np.full(len(counts), np.nan)
    for number in np.unique(fold[active]):
        held_out = fold == number
        training = active & ~held_out
        if len(np.unique(success[training])) < 2:
            return None
        model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1_000))
        model.fit(features[training], success[training])
        # Equal prefixes must tie, whatever the last bits of the matrix product were.
        scores[held_out] = model.predict_proba(features[held_out])[:, 1].round(9)
    return scores
