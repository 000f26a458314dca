import pickle

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_array_equal
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_html_repr
from sklearn.utils.estimator_checks import parametrize_with_checks

from gatewise import Classifier, GatewiseError, Regressor

TINY = {"hidden": 4, "max_steps": 2, "backend": "eager", "refit": False}
LEARNING = TINY | {
    "max_steps": 30,
    "learning_rate": 0.05,
    "segment": 10,
    "noise": 0,
    "valid_share": 0,
}
OTHER_LENGTHS = "A row is a sequence, so one of another length gets an answer and no error."
EXCEPTIONS = {
    "check_no_attributes_set_in_init": "`settings`, `report` and `notes` exist before `fit`.",
    "check_dont_overwrite_parameters": "What `fit` sets, such as `report`, has no underscore.",
    "check_do_not_raise_errors_in_init_or_set_params": "A bad keyword is refused at once.",
    "check_dtype_object": "A cell that is no number raises a ValueError, as all bad input does.",
    "check_n_features_in_after_fitting": OTHER_LENGTHS,
    "check_classifiers_train": OTHER_LENGTHS,
    "check_sample_weight_equivalence_on_dense_data": (
        "Repeated rows make other batches than weights do, so the models differ by chance."
    ),
    "check_sample_weight_equivalence_on_sparse_data": (
        "scikit-learn 1.6.0 runs it even where the tags say that sparse data is refused."
    ),
}


@pytest.mark.filterwarnings("ignore:GatewiseError occurred during set_params")
@parametrize_with_checks(
    [Classifier(filters=0, **TINY), Regressor(**TINY)], expected_failed_checks=lambda _: EXCEPTIONS
)
def test_scikit_learns_own_checks(estimator, check):
    # Only this check asks for a good score.
    learns = check.func.__name__ == "check_regressors_train"
    check(Regressor(**LEARNING) if learns else estimator)


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 4))
    return x, x.mean(axis=1), rng.uniform(1, 3, 60)


def test_a_search_over_a_pipeline_takes_the_settings_that_learn(data):
    x, y, weights = data
    pipeline = make_pipeline(StandardScaler(), Regressor(**LEARNING))
    search = GridSearchCV(pipeline, {"regressor__max_steps": [1, 40]}, cv=2, error_score="raise")
    search.fit(x, y, regressor__sample_weight=weights)
    assert search.best_params_ == {"regressor__max_steps": 40}
    assert search.best_score_ > 0.5
    assert search.best_estimator_[-1].n_features_in_ == 4
    assert "Regressor" in estimator_html_repr(search)


def test_weights_are_routed_to_fit_and_score(data):
    x, y, weights = data
    model, (train, test) = Classifier(filters=0, **TINY), np.split(np.arange(60), 2)
    with sklearn.config_context(enable_metadata_routing=True):
        model.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        given = {"sample_weight": weights}
        (score,) = cross_val_score(model, x, y > 0, cv=[(train, test)], params=given)
    model.fit(x[train], y[train] > 0, weights[train])
    assert score == model.score(x[test], y[test] > 0, weights[test])


def test_a_classifier_of_texts_has_classes_once_trained_and_survives_pickling():
    model, texts = Classifier(hidden=4, max_steps=2), ["so good", "so bad"]
    assert not hasattr(model, "classes_")
    with pytest.raises(GatewiseError, match="not trained"):
        model.predict(texts)
    twin = pickle.loads(pickle.dumps(model.fit(texts, ["yes", "no"])))
    assert list(twin.classes_) == ["no", "yes"]
    assert_array_equal(twin.predict_proba(texts), model.predict_proba(texts))
