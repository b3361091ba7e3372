"""Makes a reference from audits of a data set or of live traffic, and measures what it is worth."""
