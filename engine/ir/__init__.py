"""What is to be computed, in typed form: problems, expressions and graphs."""
