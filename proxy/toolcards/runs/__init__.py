"""One turn of a backend, from its request to its stored reply."""
