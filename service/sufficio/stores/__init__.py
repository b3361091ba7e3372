"""Reads bundles and models from S3, Google Cloud Storage and web servers, into a verified local cache."""
