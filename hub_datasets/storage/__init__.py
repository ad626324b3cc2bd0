"""The dataset directory: manifests, shards, transactions, the card and verification."""
