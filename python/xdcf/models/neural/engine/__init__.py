"""The torch side of the neural models: networks, training and decoding."""
