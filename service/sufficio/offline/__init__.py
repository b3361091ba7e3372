"""Runs a data set through a bundle or a server: resumably, in shards, and with its pictures saved."""
