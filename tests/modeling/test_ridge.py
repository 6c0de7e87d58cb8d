import numpy as np
import pytest
import torch
from sklearn import linear_model

from tellwhy.modeling.ridge import Ridge


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize("width", [8, 50])
@pytest.mark.parametrize("group_count", [30, 6, 2])
def test_weights_and_held_out_predictions_match_scikit_learn(convert, width, group_count):
    rng = np.random.default_rng(0)
    features, targets = rng.normal(size=(30, width)), rng.normal(size=(30, 3))
    sample_weights, group_ids = rng.uniform(size=30), np.arange(30) % group_count

    def fit_reference(mask):
        model = linear_model.Ridge(2.0, fit_intercept=False)
        return model.fit(features[mask], targets[mask], sample_weights[mask])

    ridge = Ridge(convert(features), 2.0, convert(sample_weights))
    expected = fit_reference(group_ids >= 0).coef_.T
    np.testing.assert_allclose(ridge.fit_weights(convert(targets)), expected, atol=1e-9)
    held_out = np.asarray(ridge.predict_held_out(convert(targets), group_ids))
    for mask in group_ids == np.arange(group_count)[:, None]:
        expected = fit_reference(~mask).predict(features[mask])
        np.testing.assert_allclose(held_out[mask], expected, atol=1e-9)
