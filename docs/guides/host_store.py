"""A small KV connector for vLLM, which keeps the full blocks of prompts in host memory.

kvsan fuzz --engine vllm --kv-transfer-config \\
    '{"kv_connector": "HostStore", "kv_connector_module_path": "host_store", "kv_role": "kv_both"}'
"""

from dataclasses import dataclass, field
from hashlib import sha256

import torch
from vllm.distributed.kv_transfer.kv_connector.v1 import base


@dataclass
class Moves(base.KVConnectorMetadata):
    """The worker has these to do in one step. Each is a key and a block."""

    loads: list[tuple[str, int]] = field(default_factory=list)
    saves: list[tuple[str, int]] = field(default_factory=list)


class HostStore(base.KVConnectorBase_V1):
    """vLLM makes one for the scheduler, which knows the keys, and one for the worker."""

    def __init__(self, vllm_config, role, kv_cache_config):
        super().__init__(vllm_config, role, kv_cache_config)
        if vllm_config.speculative_config or kv_cache_config.has_mamba_layers:
            raise ValueError("it keeps no KV of a drafter, and no Mamba state")
        self.block_size = vllm_config.cache_config.block_size
        self.num_blocks = kv_cache_config.num_blocks
        self.requests, self.known, self.moves = {}, set(), Moves()

    # The scheduler's side.

    def keys(self, request):
        """A block's key covers all that its KV depends on. The last token is always computed."""
        if request.lora_request or request.prompt_embeds is not None:
            return []
        media = [(item.identifier, item.mm_position.offset) for item in request.mm_features]
        tokens, keys = request.prompt_token_ids, [repr((request.cache_salt, media))]
        for end in range(self.block_size, len(tokens), self.block_size):
            text = repr((keys[-1], tokens[end - self.block_size : end]))
            keys.append(sha256(text.encode()).hexdigest())
        return keys[1:]

    def get_num_new_matched_tokens(self, request, num_computed_tokens):
        keys = self.keys(request)[num_computed_tokens // self.block_size :]
        found = next((n for n, key in enumerate(keys) if key not in self.known), len(keys))
        self.requests[request.request_id] = request, num_computed_tokens // self.block_size
        return found * self.block_size, False

    def update_state_after_alloc(self, request, blocks, num_external_tokens):
        first = self.requests[request.request_id][1]
        pairs = list(zip(self.keys(request), blocks.get_block_ids()[0], strict=False))
        self.moves.loads += pairs[first : first + num_external_tokens // self.block_size]

    def build_connector_meta(self, scheduler_output):
        for new in scheduler_output.scheduled_new_reqs:
            end = new.num_computed_tokens + scheduler_output.num_scheduled_tokens[new.req_id]
            keys = self.keys(self.requests[new.req_id][0])[: end // self.block_size]
            for key, block in zip(keys, new.block_ids[0], strict=False):
                if key not in self.known and block:  # Behind a window lies the null block.
                    self.known.add(key)
                    self.moves.saves.append((key, block))
        moves, self.moves = self.moves, Moves()
        return moves

    def request_finished(self, request, block_ids):
        self.requests.pop(request.request_id, None)
        return False, None

    def reset_cache(self):
        self.known.clear()
        return True

    # The worker's side. All copies run on a stream of their own.

    def register_kv_caches(self, kv_caches):
        """A block may be split into several of the kernel's."""
        self.caches = {
            name: cache.unflatten(0, (self.num_blocks, -1)) for name, cache in kv_caches.items()
        }
        self.pages, self.stream = {}, torch.cuda.Stream()

    def each(self, move, pairs):
        for key, block in pairs:
            for layer in self.caches:
                move(layer, key, block)

    def start_load_kv(self, forward_context, **kwargs):
        self.stream.wait_stream(torch.cuda.current_stream())  # An earlier step may use the blocks.
        with torch.cuda.stream(self.stream):
            self.each(self.load, self._get_connector_metadata().loads)
        torch.cuda.current_stream().wait_stream(self.stream)  # This step reads them.

    def load(self, layer, key, block):
        self.caches[layer][block].copy_(self.pages[layer, key], non_blocking=True)

    def wait_for_layer_load(self, layer_name):
        """A CUDA graph would skip this method and the next, so they do nothing."""

    def save_kv_layer(self, layer_name, kv_layer, attn_metadata, **kwargs):
        pass

    def wait_for_save(self):
        self.stream.wait_stream(torch.cuda.current_stream())  # This step writes the blocks.
        with torch.cuda.stream(self.stream):
            self.each(self.save, self._get_connector_metadata().saves)
        torch.cuda.current_stream().wait_stream(self.stream)  # A later step may reuse them.

    def save(self, layer, key, block):
        self.pages[layer, key] = self.caches[layer][block].to("cpu", non_blocking=True)
