"""A data set through a bundle or a server: resumable, in shards, and with its pictures saved."""
