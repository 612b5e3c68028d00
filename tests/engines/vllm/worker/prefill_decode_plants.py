"""These put a fault into the schedulers of a prefill and a decode node, in vLLM's process."""


def zero_what_is_loaded(scheduler):
    schedule = scheduler.schedule

    def zeroing(*arguments):
        output = schedule(*arguments)
        for load in output.kv_connector_metadata.reqs_to_recv.values():
            blocks = [block for group in load.local_block_ids for block in group]
            output.new_block_ids_to_zero = [*(output.new_block_ids_to_zero or ()), *blocks]
        return output

    scheduler.schedule = zeroing


def free_before_the_read(scheduler):
    connector = scheduler.connector.connector_scheduler
    finished = connector.request_finished

    def freeing(request, blocks):
        parameters = finished(request, blocks)[1]
        connector._reqs_need_send.clear()
        return False, parameters

    connector.request_finished = freeing


def tell_of_no_abort(scheduler):
    connector = scheduler.connector.connector_scheduler
    finished = connector.request_finished

    def silent(request, blocks):
        answer = finished(request, blocks)
        connector._reqs_need_recv.pop(request.request_id, None)
        return answer

    connector.request_finished = silent


def free_after_one_reader(scheduler):
    """The decode node's ranks each say that they are the only reader."""
    from sim.engines.vllm.cpu.worker import StandInWorker

    for worker in StandInWorker.started:
        connector = worker.model_runner.kv_connector.kv_connector
        agent = connector.connector_worker.nixl_wrapper

        def as_only_reader(*arguments, notif_msg, prepare=agent.make_prepped_xfer):
            return prepare(*arguments, notif_msg=notif_msg.partition(b":")[0] + b":1")

        agent.make_prepped_xfer = as_only_reader
