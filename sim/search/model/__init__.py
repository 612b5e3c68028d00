"""This package serves a pretrained model from one paged pool, at the addresses in the events."""
