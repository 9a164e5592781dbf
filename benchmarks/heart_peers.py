"""scikit-learn's models, trained on the whole source, on the 12 pairs that `runs.py heart` adapts."""

from measure import fit_once, measure, print_head, print_row
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression


def plain_logistic(task, seed):
    return fit_once(LogisticRegression(), task.source, task.labels).predict(task.target)


def boosting(task, seed):
    return fit_once(HistGradientBoostingClassifier(), task.source, task.labels).predict(task.target)


if __name__ == "__main__":
    print_head("model", "accuracy", "balanced")
    for method in plain_logistic, boosting:
        results = measure(method, "heart", [0])
        print_row(method.__name__, f"{results.accuracy.mean():.1f}", f"{results.balanced.mean():.1f}")
