"""Zero-shot models that score each answer for a text. The manual calls them readers."""
