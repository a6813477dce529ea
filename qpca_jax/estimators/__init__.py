"""scikit-learn estimators. They only orchestrate, and work in double precision throughout."""
