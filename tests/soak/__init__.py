"""Mixed load and kills on two replicas, with every answer checked: `python -m tests.soak`.

The seed fixes each actor's random numbers, but not how the actors interleave.
"""
