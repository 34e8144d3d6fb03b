"""Attention by blocks of keys, with a running softmax. Scores exist only in a thread's scratch.

Each query keeps the largest score so far (its peak), the sum of exp(score - peak) (its total), and
the sum of the values under those weights. When a block raises the peak, both sums shrink to suit.
"""
