"""Choose, run and cross-check the estimators."""
