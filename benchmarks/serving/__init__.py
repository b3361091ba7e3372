"""The server: latency, throughput beside its peers, overload, disruptions, memory, and bad input."""
