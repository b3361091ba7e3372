"""One image through one loaded model. The server, the commands and the Python API all audit through here."""
