"""Networks and model folders. Keras is imported only when a network is built."""
