"""Cross-validates a random forest in two of joblib's processes, and prints the scores."""

# The linters' environment lacks scikit-learn.
# mypy: disable-error-code="import-not-found, import-untyped"

from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import cross_val_score

samples, labels = make_classification(5000, random_state=1)
forest = RandomForestClassifier(random_state=1)
print(cross_val_score(forest, samples, labels, n_jobs=2))
