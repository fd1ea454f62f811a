"""Pretrained trunks in the default strategy: which to try, their heads, and fine-tuning."""
