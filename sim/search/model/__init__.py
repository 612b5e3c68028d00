"""A pretrained model, served by the simulated scheduler from one paged pool of bytes."""
