"""Model loading, tokenization, devices and the estimator base class."""
