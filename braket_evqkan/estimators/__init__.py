"""The scikit-learn estimators and their model file."""
