"""scikit-learn's models, trained on the whole source, on the pairs of `runs.py heart weather`."""

from measure import fit_once, measure, print_head, print_row
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression


def plain_logistic(task, seed):
    return fit_once(LogisticRegression(max_iter=1000), task.source, task.labels).predict(task.target)


def boosting(task, seed):
    return fit_once(HistGradientBoostingClassifier(random_state=0), task.source, task.labels).predict(
        task.target
    )


if __name__ == "__main__":
    print_head("data", "model", "accuracy", "balanced")
    for dataset in "heart", "weather":
        for method in plain_logistic, boosting:
            results = measure(method, dataset, [0])
            print_row(
                dataset, method.__name__, *(f"{results[x].mean():.1f}" for x in ("accuracy", "balanced"))
            )
