"""A tiny model with random weights, saved as a real one would be."""

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

VOCABULARY = 258


def save_tiny(folder, model_type="llama", **keys):
    """Two windowed layers and three full ones make groups of 2, 2 and 1."""
    config = transformers.AutoConfig.for_model(
        model_type,
        **{
            "vocab_size": VOCABULARY,
            "hidden_size": 64,
            "intermediate_size": 64,
            "num_hidden_layers": 5,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "head_dim": 32,
            "max_position_embeddings": 512,
            "pad_token_id": None,
            "bos_token_id": None,
            "eos_token_id": 1,
            **keys,
        },
    )
    transformers.logging.disable_progress_bar()
    network = transformers.AutoModelForCausalLM.from_config(config)
    # Whether a stale byte is NaN depends on these, so they must not change with a library.
    random = np.random.RandomState(0)
    for name, weight in sorted(network.named_parameters()):
        # Large enough for one wrong slot to show in the logits.
        drawn = random.normal(float("norm" in name), 0.15, weight.shape)
        weight.data = torch.from_numpy(drawn).float()
    network.save_pretrained(folder)
    byte_tokenizer().save_pretrained(folder)
    return folder


def byte_tokenizer():
    """Token 0, which NaN logits choose, would clear a terminal."""
    tokens = ["\x1b[2J\n", "<end>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<end>")
