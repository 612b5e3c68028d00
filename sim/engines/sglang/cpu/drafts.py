"""Propose drafts, of which the scenario says how many are right, for n-grams and for EAGLE."""

from collections.abc import Callable
from random import Random
from typing import Any

import numpy as np
import torch

from sim.engines.device.patching import returning
from sim.engines.device.vocabulary import Vocabulary
from sim.engines.model import Drafter
from sim.engines.sglang.cpu.forward import Span
from sim.engines.sglang.cpu.owners import Client
from sim.engines.sglang.cpu.pools import Slots, field_of
from sim.engines.sglang.job import Job
from sim.engines.step import Row


class Drafts:
    def __init__(self, job: Job, clients: dict[str, Client], vocabulary: Vocabulary) -> None:
        self._clients, self._vocabulary = clients, vocabulary
        self._drafter, self._most = Drafter(job.scenario), job.scenario.config.max_drafts
        self._rng, arguments = Random(job.scenario.seed), job.plan.arguments
        self._nodes = arguments.get("speculative_num_draft_tokens", 0)
        self._breadth = arguments.get("speculative_ngram_max_bfs_breadth", 1)
        self._topk = arguments.get("speculative_eagle_topk", 1)

    def draw(self, spans: list[Span], step: int, is_verify: bool) -> None:
        """Decide how many of the next drafts are right. A draw holds until a verify has used it."""
        for span in spans if self._most else ():
            client = span.client
            client.kept = span.start + len(span.path)
            if is_verify or client.right is None:
                row = Row(client.request, client.kept, 0, self._most, False, True)
                client.right = self._drafter.accepted(row, step + 1)

    def corpus(self, **options: Any) -> object:
        """Return what stands for SGLang's `NgramCorpus`, which is compiled."""
        return _Corpus(self._ngrams)

    def eagle(self, batch: Any, input_ids: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        """Return the head's logits. Its position `p` predicts the request's token `p + 2`."""
        holders = {field_of(one.req, "req_pool_idx"): one for one in self._clients.values()}
        clients = [holders[row] for row in batch.req_pool_indices.tolist()]
        is_prefill = batch.forward_mode.name in ("EXTEND", "MIXED")
        places = (batch.seq_lens - 1 if is_prefill else positions).tolist()
        size = self._vocabulary.size
        logits = np.full((len(places), size), -30, np.float32)
        for index, place in enumerate(places):
            client = clients[index * len(clients) // len(places)]
            (true,) = self._vocabulary.spell(client.request, place + 2, place + 3)
            ranked = [(true + 1 + more) % size for more in range(self._topk)]
            if place + 2 < client.right_until:
                ranked[self._rng.randrange(self._topk)] = true % size
            logits[index, ranked] = np.arange(self._topk) * -0.3
        return torch.from_numpy(logits)

    def _ngrams(self, rids: list[str], tails: list[list[int]], _: object) -> tuple[Slots, Slots]:
        """Return the tokens and the masks of chains, or of random trees if they may branch."""
        tokens: list[int] = []
        masks = np.tile(np.eye(self._nodes, dtype=bool), (len(rids), 1, 1))
        for rid, tail, mask in zip(rids, tails, masks, strict=True):
            client = self._clients[rid]
            due = self._vocabulary.spell(client.request, client.kept, client.kept + self._nodes)
            tokens.append(tail[-1])  # The root is the token that SGLang takes for the latest.
            last, depth = 0, 1
            for node in range(1, self._nodes):
                is_right = client.kept + depth < client.right_until
                parent = last if is_right else node - 1
                if self._breadth > 1 and self._rng.random() < 0.4:
                    is_right, parent = False, self._rng.randrange(node)
                mask[node] |= mask[parent]
                tokens.append(due[depth] if is_right else self._vocabulary.wrong)
                last, depth = (node, depth + 1) if is_right else (last, depth)
        return np.array(tokens), masks.ravel()


class _Corpus:
    def __init__(self, batch_get: Callable[..., Any]) -> None:
        self.batch_get = batch_get

    def __getattr__(self, name: str) -> Callable[..., None]:
        return returning(None)  # There is no text to keep up with.
