"""Stores in a bucket or behind a service: their layouts, retries, leases and the cache."""

ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
