"""Where a model looks, summed up over a data set."""
