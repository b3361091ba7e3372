"""What an audit costs and finds: beside ReX, as an error signal, and against the source library."""
