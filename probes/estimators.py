"""A scikit-learn estimator standing in as the probe."""

from typing import Any

import numpy as np

from actstore.errors import InputError, unknown_name


def find_estimator(name: str, options: dict[str, Any], built_in: tuple[str, ...]) -> Any:
    """One of scikit-learn's own classifiers or regressors. Nothing else can be named in text."""
    from sklearn.utils import all_estimators

    known = dict(all_estimators(["classifier", "regressor"]))
    if name not in known:
        raise unknown_name("method", name, [*built_in, *known])
    try:
        return known[name](**options)
    except TypeError as error:
        raise InputError(f"Cannot make {name} with the options {options}: {error}.") from None


def resolve_method(method: Any, built_in: tuple[str, ...]) -> Any:
    """A built-in method's name, or an estimator: given as it is, by name, or as {name: options}."""
    if isinstance(method, str):
        return method if method in built_in else find_estimator(method, {}, built_in)
    if isinstance(method, dict) and len(method) == 1:
        ((name, options),) = method.items()
        return find_estimator(name, options or {}, built_in)
    if not (hasattr(method, "fit") and hasattr(method, "predict")):
        raise InputError(
            f"The method must be {' or '.join(built_in)}, or a scikit-learn estimator: {method!r}."
        )
    return method


def describe_method(method: Any) -> str:
    return " ".join(str(method).split())


def check_kind(estimator: Any, target: str, *, labels: bool) -> None:
    from sklearn.base import is_classifier

    if is_classifier(estimator) != labels:
        holds, needs = ("labels", "classifier") if labels else ("numbers", "regressor")
        raise InputError(f"{target} holds {holds}, so it needs a {needs}, not {describe_method(estimator)}.")


def fit_estimator(estimator: Any, inputs: np.ndarray, outputs: np.ndarray, seed: int) -> Any:
    """Fit a seeded copy. One that predicts a single number is fitted to each output column."""
    from sklearn.base import clone
    from sklearn.multioutput import MultiOutputRegressor
    from sklearn.utils import get_tags

    copy = clone(estimator)
    unseeded = [
        name for name, value in copy.get_params().items() if name.endswith("random_state") and value is None
    ]
    copy.set_params(**dict.fromkeys(unseeded, seed))
    if outputs.ndim == 2 and outputs.shape[1] == 1:
        outputs = outputs[:, 0]
    if outputs.ndim == 2 and not get_tags(copy).target_tags.multi_output:
        copy = MultiOutputRegressor(copy)
    return copy.fit(inputs, outputs)
