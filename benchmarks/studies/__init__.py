"""The studies: planted biases, the face parser, three models, and a vision-language model."""
