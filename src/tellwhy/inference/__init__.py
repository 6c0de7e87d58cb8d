"""Loading a stored run or an exported model, and predicting with it."""
