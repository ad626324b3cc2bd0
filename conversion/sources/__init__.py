"""One reader for each built-in dataset."""
