"""`kvsan check` asks a release of SGLang what it makes of a model and its flags on a given card.

SGLang's parser, config checks, model classes and pool sizing run on the meta device, for the first
rank. kvsan stands in for the card's properties, the GPU libraries and the other ranks. A refusal
counts only if SGLang raised it on purpose, and consulted no stand-in library just before.

Chunked local attention is stressed as a window of that length, which is how SGLang's scheduler
keeps it.
"""
