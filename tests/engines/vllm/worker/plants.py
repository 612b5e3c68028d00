"""Faults that are planted in vLLM's live objects. They run in vLLM's process."""

import os
import signal
import socket
import sys


def _runner():
    return sys.modules["sim.engines.vllm.cpu.worker"].StandInWorker.started[0].model_runner


def _after_schedule(scheduler, change):
    schedule = scheduler.schedule

    def changed(*arguments):
        change(output := schedule(*arguments))
        return output

    scheduler.schedule = changed


def withhold_new_blocks(scheduler):
    def change(output):
        cached = output.scheduled_cached_reqs
        cached.new_block_ids = [None] * len(cached.new_block_ids)

    _after_schedule(scheduler, change)


def start_a_token_late(scheduler):
    def change(output):
        for new in output.scheduled_new_reqs:
            new.num_computed_tokens += 1

    _after_schedule(scheduler, change)


def skip_copies(scheduler):
    _after_schedule(scheduler, lambda output: setattr(output, "kv_cache_block_copies", None))


def keep_an_older_state(scheduler):
    """Each draft's state is the one before it, and the convolution's inputs stay right."""
    runner = _runner()
    sample = runner.sample_tokens
    layers = runner.vllm_config.compilation_config.static_forward_context.values()
    (states,) = (layer.kv_cache[1] for layer in layers if hasattr(layer, "mamba_type"))
    managers = scheduler.kv_cache_manager.coordinator.single_type_managers
    (manager,) = (one for one in managers if type(one).__name__ == "MambaManager")

    def sample_tokens(*arguments):
        output = sample(*arguments)
        for first, second in (blocks for blocks in manager.req_to_blocks.values() if blocks):
            if states[second.block_id].ne(0).any():
                states[second.block_id] = states[first.block_id]
        return output

    runner.sample_tokens = sample_tokens


def zero_a_block_beyond_the_pool(scheduler):
    _after_schedule(scheduler, lambda output: setattr(output, "new_block_ids_to_zero", [1 << 30]))


def widen_the_window(scheduler):
    impl = _runner().get_model().layers[1].impl
    impl.sliding_window = impl.sliding_window[0] + 1, 0


def lose_a_table(scheduler):
    scheduler.kv_cache_manager.coordinator.single_type_managers[0].num_cached_block = None


def break_a_stand_in(scheduler):
    _runner().get_model().layers[0].cache = None


def die(scheduler):
    _after_schedule(scheduler, lambda output: os.kill(os.getpid(), signal.SIGKILL))


def call(port, scheduler):
    socket.create_connection(("127.0.0.1", port), 1).close()


def compare_with_the_interpreter(path, scheduler):
    """Stop at a kernel whose C does not do what Triton's interpreter does, and list the others."""
    from sim.engines.device.triton_c import Launch
    from tests.engines.device.interpreter import interpreted

    gpu = sys.modules["sim.engines.vllm.cpu.worker"].StandInWorker.started[0].gpu
    run, seen = gpu.run_kernel, {}

    def compared(launch: Launch):
        name = launch.kernel.__name__
        seen[name] = seen.get(name, 0) + 1
        if seen[name] in (1, 6):
            assert not (differences := interpreted(launch)), differences
            with open(path, "a") as file:
                print(name, file=file)
        run(launch)

    gpu.run_kernel = compared
