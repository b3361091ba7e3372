"""`--workers N`: processes that do the heavy part of each request, while the front process keeps all shared state."""
