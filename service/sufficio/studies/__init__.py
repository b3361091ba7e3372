"""Studies over a data set: where a model looks, how models differ, and what a vision-language model rests on."""
