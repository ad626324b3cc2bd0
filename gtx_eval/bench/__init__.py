"""The benchmark: partition, train, attribute, evaluate, store and report."""
