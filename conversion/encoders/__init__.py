"""One encoder for each modality. An encoder assigns parsed samples to splits and converts them to Arrow tables."""
