"""Classical models, as their converters write them, give what ONNX Runtime gives."""

import warnings

import lightgbm
import numpy as np
import onnxmltools
import pytest
import xgboost
from onnxmltools.convert.common import data_types
from skl2onnx import to_onnx
from sklearn import (
    cluster,
    decomposition,
    ensemble,
    impute,
    linear_model,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.pipeline import make_pipeline

import ferrule
from command import ferrule as command
from graphs import run_peer
from ml_checks import assert_same, check

_RNG = np.random.default_rng(0)
X, UNSEEN = _RNG.normal(size=(2, 203, 6)).astype(np.float32)
SCORE = X[:, 0] + X[:, 1] * X[:, 2] + _RNG.normal(size=len(X)).astype(np.float32) / 2
TARGETS = {
    "two": (SCORE > 0).astype(np.int64),
    "three": np.digitize(SCORE, [-0.5, 0.5]) * 5 + 2,
    "words": np.array(["low", "mittel", "élevé", "top"])[np.digitize(SCORE, [-1, 0, 1])],
    "real": SCORE,
    "pair": np.stack([SCORE, X[:, 3]], 1),
}


def with_gaps(x):
    return np.where(np.arange(x.size).reshape(x.shape) % 7 == 3, np.nan, x)


def fitted(steps, goal, x=X):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        pipeline = (make_pipeline(*steps) if steps[1:] else steps[0]).fit(x, TARGETS[goal])
        return to_onnx(pipeline, x[:1], target_opset={"": 18, "ai.onnx.ml": 3})


FEW = {"n_estimators": 11, "random_state": 0}
PIPELINES = {
    "logistic": ([preprocessing.StandardScaler(), linear_model.LogisticRegression()], "words"),
    "logistic_of_two": ([preprocessing.MinMaxScaler(), linear_model.LogisticRegression()], "two"),
    "ridge": ([preprocessing.PolynomialFeatures(), linear_model.Ridge()], "pair"),
    "linear_svm": ([svm.LinearSVC()], "three"),
    "lasso": ([preprocessing.Normalizer("l1"), linear_model.Lasso(0.01)], "real"),
    "svm": ([preprocessing.RobustScaler(), svm.SVC()], "three"),
    "svm_of_two": ([svm.SVC(kernel="poly", coef0=1)], "two"),
    "svm_probabilities": ([svm.SVC(probability=True, random_state=0)], "words"),
    "svm_probabilities_of_two": ([svm.SVC(kernel="linear", probability=True, random_state=0)], "two"),
    "svm_regression": ([svm.SVR(kernel="sigmoid", gamma=0.02)], "real"),
    "one_class": ([svm.OneClassSVM()], "real"),
    "tree": ([tree.DecisionTreeClassifier(random_state=0)], "words"),
    "forest": ([preprocessing.Normalizer(), ensemble.RandomForestClassifier(**FEW)], "three"),
    "forest_of_two": ([ensemble.RandomForestClassifier(**FEW)], "two"),
    "extra_trees": ([ensemble.ExtraTreesRegressor(**FEW)], "real"),
    "boosting": ([ensemble.GradientBoostingClassifier(**FEW)], "words"),
    "boosting_of_two": ([ensemble.GradientBoostingClassifier(**FEW)], "two"),
    "boosting_regression": ([ensemble.GradientBoostingRegressor(**FEW)], "real"),
    "ada_boost": ([ensemble.AdaBoostClassifier(n_estimators=3, random_state=0)], "three"),
    "isolation": ([ensemble.IsolationForest(n_estimators=3, random_state=0)], "real"),
    "neighbours": ([decomposition.PCA(3), neighbors.KNeighborsClassifier()], "three"),
    "bayes": ([naive_bayes.GaussianNB()], "words"),
    "bayes_of_bits": ([preprocessing.Binarizer(), naive_bayes.BernoulliNB()], "two"),
    "perceptron": ([neural_network.MLPClassifier(8, max_iter=20, random_state=0)], "words"),
    "means": ([cluster.KMeans(3, random_state=0)], "real"),
    "bins": ([preprocessing.KBinsDiscretizer(encode="onehot-dense"), linear_model.SGDClassifier()], "two"),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_pipelines(name):
    check(fitted(*PIPELINES[name]), UNSEEN)


def test_missing_values_are_imputed():
    check(
        fitted([impute.SimpleImputer(), linear_model.LinearRegression()], "real", with_gaps(X)),
        with_gaps(UNSEEN),
    )


def test_a_forest_of_doubles():
    forest, x = ensemble.RandomForestRegressor(**FEW), X.astype(np.float64)
    got = ferrule.compile(fitted([forest], "real", x))(x)
    np.testing.assert_allclose(got[:, 0], forest.predict(x), atol=1e-6)


@pytest.mark.parametrize(
    "encoder", [preprocessing.OneHotEncoder(handle_unknown="ignore"), preprocessing.OrdinalEncoder()]
)
def test_categories_that_are_strings(encoder, tmp_path):
    words = np.stack([TARGETS["words"], TARGETS["words"][::-1]], 1).astype(object)
    source = fitted([encoder, linear_model.LogisticRegression()], "words", words)
    given = np.concatenate([words, [["never seen", "low"]]])
    check(source, given).save(tmp_path / "m.frl")
    model = ferrule.load(tmp_path / "m.frl")
    assert [port.dtype for port in (*model.inputs, *model.outputs)] == [object, object, None]
    assert_same(model(given.tolist()), run_peer(source, {"X": given}))
    with pytest.raises(ferrule.InvalidTypeError, match="takes strings, not float"):
        model(X[:, :2].tolist())


def test_the_command_shows_labels(tmp_path):
    source = fitted(*PIPELINES["tree"])
    (tmp_path / "m.onnx").write_bytes(source.SerializeToString())
    np.save(tmp_path / "x.npy", X[:3])
    shown = command("run", tmp_path / "m.onnx", "--input", tmp_path / "x.npy")
    assert " ".join(f'"{word}"' for word in TARGETS["words"][:3]) in shown
    assert "it gives strings or maps" in command("check", tmp_path / "m.onnx")


@pytest.mark.parametrize("goal", ["two", "three", "real"])
@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_boosted_trees_with_missing_values(library, goal):
    y = TARGETS[goal] if goal == "real" else np.unique(TARGETS[goal], return_inverse=True)[1]
    x, unseen = with_gaps(X), with_gaps(UNSEEN)
    kind, options = "Regressor" if goal == "real" else "Classifier", {"n_estimators": 9, "n_jobs": 1}
    if library == "xgboost":
        trained = getattr(xgboost, f"XGB{kind}")(**options).fit(x, y)
    else:
        x[:, 0], unseen[:, 0] = (np.round(np.abs(rows[:, 0] + 2) * 2) for rows in (x, unseen))
        trained = getattr(lightgbm, f"LGBM{kind}")(verbose=-1, min_data_per_group=5, **options)
        trained.fit(x, y, categorical_feature=[0])
    ports = [("x", data_types.FloatTensorType([None, 6]))]
    source = getattr(onnxmltools, f"convert_{library}")(trained, initial_types=ports)
    check(source, unseen)
