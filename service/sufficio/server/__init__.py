"""The gRPC front end: translation, and nothing else."""
