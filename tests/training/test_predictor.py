import numpy as np
import onnxruntime
import pytest
import torch
from sklearn import metrics

import pdp


def test_classes_are_scored_as_scikit_learn_scores_them(classifier, loans):
    test = loans[400:]
    probabilities, predicted = classifier.predict_proba(test), classifier.predict(test)
    assert classifier.classes.tolist() == ["no", "yes"]
    assert (predicted == classifier.classes[probabilities.argmax(1)]).all()
    assert classifier.evaluate(test) == pytest.approx(
        {
            "log_loss": metrics.log_loss(test.default, probabilities),
            "accuracy": metrics.accuracy_score(test.default, predicted),
            "auc": metrics.roc_auc_score(test.default, probabilities[:, 1]),
        }
    )
    assert classifier.evaluate(test)["auc"] > 0.9


def test_numbers_come_in_their_own_units(regressor, loans):
    test = loans[400:]
    predicted = regressor.predict(test)
    expected = {
        "rmse": metrics.root_mean_squared_error(test.price, predicted),
        "mae": metrics.mean_absolute_error(test.price, predicted),
        "r2": metrics.r2_score(test.price, predicted),
    }
    assert regressor.evaluate(test) == pytest.approx(expected, rel=1e-4)
    assert expected["r2"] > 0.9
    assert regressor.classes is None
    assert regressor.predict({"x": 1e30, "city": "new", "noise": None}) <= loans.price.max()
    with pytest.raises(pdp.OptionError, match="ClassLabel"):
        regressor.predict_proba(test)


def test_a_row_is_predicted_alike_from_any_container_and_with_any_label(
    classifier, loans, tmp_path
):
    expected = classifier.predict_proba(loans)
    loans.assign(default="unheard of").to_csv(tmp_path / "t.csv", index=False)
    np.testing.assert_allclose(classifier.predict_proba(tmp_path / "t.csv"), expected, atol=1e-6)
    row = loans.drop(columns="default").iloc[7].to_dict()
    np.testing.assert_allclose(classifier.predict_proba(row), expected[7:8], atol=1e-6)
    with pytest.warns(UserWarning, match="counts as missing"):
        assert classifier.predict([{"x": 3.0}]).tolist() == ["yes"]
    assert classifier.predict_proba(loans[:0]).shape == (0, 2)
    np.testing.assert_array_equal(classifier.train().predict_proba(loans), expected)
    classifier.eval()
    with pytest.raises(pdp.DataError, match="has the label 'default'"):
        classifier.evaluate(row)


def test_importance_is_the_rise_of_the_loss_for_a_shuffled_column(regressor, classifier, loans):
    test = loans[400:]
    found = regressor.importance(test, seed=3)
    assert list(found) == ["x", "city", "noise"]
    shuffled = test.assign(city=np.random.default_rng(3).permutation(test.city.to_numpy()))
    rise = regressor.evaluate(shuffled)["rmse"] - regressor.evaluate(test)["rmse"]
    assert found["city"] == pytest.approx(rise, rel=1e-4)
    assert set(classifier.importance(test)) == {"x", "city", "noise", "day"}


@pytest.mark.parametrize("which", ["classifier", "regressor"])
def test_a_saved_predictor_predicts_the_same(which, request, loans, tmp_path):
    predictor = request.getfixturevalue(which)
    predictor.save(tmp_path / "m.pdp")
    state = torch.get_rng_state()
    loaded = pdp.load(tmp_path / "m.pdp")
    assert torch.equal(state, torch.get_rng_state())
    assert torch.equal(loaded(loans), predictor(loans))
    assert loaded.importance(loans) == predictor.importance(loans)


@pytest.mark.parametrize(("which", "name"), [("classifier", "m.pt2"), ("regressor", "m.pt")])
def test_an_export_goes_from_strings_to_predictions(which, name, request, loans, tmp_path):
    predictor = request.getfixturevalue(which)
    pdp.export(predictor, tmp_path / name)
    served = pdp.load(tmp_path / name)
    torch.testing.assert_close(served(loans.astype(str)), predictor(loans), rtol=1e-11, atol=1e-5)
    assert served.classes == (("no", "yes") if which == "classifier" else None)


def test_onnx_gives_the_same_numbers(regressor, loans, tmp_path):
    pdp.export(regressor, tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    inputs = {given.name: loans[given.name].to_numpy() for given in session.get_inputs()}
    np.testing.assert_allclose(session.run(None, inputs)[0], regressor.predict(loans), 0, 0.01)
