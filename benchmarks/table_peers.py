"""The default beside scikit-learn's models on three tables, all trained on the whole source."""

import numpy as np
from datasets import tasks
from measure import estimator, fit_once, print_head, print_row
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, balanced_accuracy_score, roc_auc_score

MODELS = {
    "logistic regression": lambda x: fit_once(LogisticRegression(max_iter=1000), x.source, x.labels),
    "gradient boosting": lambda x: fit_once(
        HistGradientBoostingClassifier(random_state=0), x.source, x.labels
    ),
    "default": lambda x: estimator(x, 0).fit(x.source, x.labels, x.target),
}


def scores(fit, task):
    chances, truth = (
        fit(task._replace(target_labels=None)).predict_proba(task.target)[:, 1],
        task.target_labels,
    )
    return *(
        score(truth, chances > 0.5) for score in (accuracy_score, balanced_accuracy_score)
    ), roc_auc_score(truth, chances)


if __name__ == "__main__":
    print_head("data", "model", "accuracy", "worst pair", "balanced", "AUC")
    for dataset in "heart", "weather", "defects":
        for name, fit in MODELS.items():
            found = 100 * np.array([scores(fit, task) for task in tasks(dataset)])
            means = found.mean(0)
            print_row(dataset, name, *(f"{x:.1f}" for x in (means[0], found[:, 0].min(), *means[1:])))
