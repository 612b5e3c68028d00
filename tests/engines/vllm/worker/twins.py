"""Variations of the manual's connector, sound and faulty. Only vLLM's process imports them."""

import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import torch

from docs.guides.host_store import HostStore


class SwapsKeysAndValues(HostStore):
    def load(self, layer, key, block):
        keys, values = self.pages[layer, key].chunk(2, dim=-1)
        self.caches[layer][block].copy_(torch.cat([values, keys], dim=-1), non_blocking=True)


class LoadsTheWrongLayer(HostStore):
    def load(self, layer, key, block):
        self.caches[layer][block].copy_(self.pages[min(self.caches), key], non_blocking=True)


class IgnoresThePrefix(HostStore):
    def keys(self, request):
        tokens, size = request.prompt_token_ids, self.block_size
        return [repr(tokens[end - size : end]) for end in range(size, len(tokens), size)]


class IgnoresTheSalt(HostStore):
    def keys(self, request):
        tokens, size = request.prompt_token_ids, self.block_size
        return [repr(tokens[:end]) for end in range(size, len(tokens), size)]


class RunsBeforeItsLoad(HostStore):
    def start_load_kv(self, forward_context, **kwargs):
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            self.each(self.load, self._get_connector_metadata().loads)


class SavesBeforeTheStep(HostStore):
    def wait_for_save(self):
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            self.each(self.save, self._get_connector_metadata().saves)
        stream.synchronize()


class WaitsByBlockingCopies(RunsBeforeItsLoad):
    def load(self, layer, key, block):
        self.caches[layer][block].copy_(self.pages[layer, key])


class IndexesBySlot(HostStore):
    """It is sound, and an index must not count as touching the whole tensor."""

    def wait_for_save(self):
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            self.each(self.save, self._get_connector_metadata().saves)

    def save(self, layer, key, block):
        slots = torch.arange(self.block_size)
        page = self.caches[layer][torch.full_like(slots, block), 0, :, slots]
        self.pages[layer, key] = page.transpose(0, 1)[None].to("cpu", non_blocking=True)


class LoadsInAPool(HostStore):
    def register_kv_caches(self, kv_caches):
        super().register_kv_caches(kv_caches)
        self.pool = ThreadPoolExecutor(2)

    def start_load_kv(self, forward_context, **kwargs):
        torch.cuda.synchronize()
        self.wait(self.pool.submit(self.load_all, self._get_connector_metadata().loads))

    def load_all(self, loads):
        with torch.inference_mode():
            self.each(self.load, loads)
        torch.cuda.current_stream().synchronize()

    def wait(self, future):
        future.result()

    def shutdown(self):
        self.pool.shutdown()


class PollsItsPool(LoadsInAPool):
    def wait(self, future):
        while not future.done():
            time.sleep(0.001)


class ForgetsItsPool(LoadsInAPool):
    def wait(self, future):
        pass


class CrashesInItsPool(LoadsInAPool):
    def load(self, layer, key, block):
        self.caches[layer][block + 1000].zero_()


class SavesInAThread(HostStore):
    def register_kv_caches(self, kv_caches):
        super().register_kv_caches(kv_caches)
        self.work = queue.Queue()
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self):
        while True:
            saves, computed = self.work.get()
            self.order(computed)
            self.each(self.save, saves)
            torch.cuda.current_stream().synchronize()
            self.work.task_done()

    def order(self, computed):
        computed.wait()

    def wait_for_save(self):
        saves = self._get_connector_metadata().saves
        self.work.put((saves, torch.cuda.current_stream().record_event()))
        self.work.join()


class SavesTooSoonInAThread(SavesInAThread):
    def order(self, computed):
        pass


class WaitsForEver(HostStore):
    def load(self, layer, key, block):
        threading.Event().wait()


class LosesLoads(HostStore):
    def load(self, layer, key, block):
        vars(self).setdefault("lost", set()).add(block)


class ReportsLostLoads(LosesLoads):
    def get_block_ids_with_load_errors(self):
        return vars(self).pop("lost", set())

    def update_connector_output(self, connector_output):
        if connector_output.invalid_block_ids:
            self.known.clear()


class CrashesAtStartUp(HostStore):
    def register_kv_caches(self, kv_caches):
        self.caches = kv_caches["no such layer"]
