"""Sort SGLang's options by what a check does with them. Any that is not here is `unchecked`."""

import re

from sim.engines.sglang.plan import ARGUMENTS

_FOLLOWED = (
    *ARGUMENTS,
    *("page_size", "max_total_tokens", "context_length", "max_running_requests"),
    *("chunked_prefill_size", "disable_radix_cache", "disable_overlap_schedule"),
    *("enable_priority_scheduling", "schedule_low_priority_values_first", "mamba_track_interval"),
    *("enable_hierarchical_cache", "speculative_algorithm", "speculative_num_steps"),
)
_SIZE_THE_POOLS = (
    *("model_path", "mem_fraction_static", "mamba_full_memory_ratio", "hicache_(ratio|size)"),
    *("(tp|dp|ep|attn_dp|moe_dp|moe_dense_tp)_size", "enable_dp_(attention|lm_head)"),
    *(r"(\w*kv_cache_|mamba_ssm_)?dtype", r"\w*quantization", "json_model_override_args"),
    *("speculative_draft_model_path", r"\w*revision", "config", "nnodes", "trust_remote_code"),
    *("(en|dis)able_multimodal", "language_model_only", "model_impl", "mm_enable_dp_encoder"),
)
_CHOOSE_KERNELS = (
    *(r"\w*(attention|sampling|grammar|gemm|runner|a2a|fusion)_backend", "mamba_backend"),
    *(r"(linear_attn|dsa|nsa)_\w*backend", "hicache_(io_backend|mem_layout)", "device"),
    *(r"\w*(cuda_?graph|torch_compile|all_?reduce|deepep|eplb|shared_experts|autotune|nccl)\w*",),
    *("enable_(symm_mem|p2p_check|fp32_lm_head)", "ep_(num_redundant_experts|dispatch_algorithm)"),
    *(r"(triton_attention|flashinfer|expert_distribution|mamba_cache_philox)_\w+",),
    *("enable_(tf32_matmul|fused_qk_norm_rope|mscclpp|torch_symm_mem)", "init_expert_location"),
    *("enable_mamba_cache_stochastic_rounding", "quantization_param_path"),
    *(r"speculative_(accept_threshold_\w+|attention_mode)", "disable_chunked_prefix_cache"),
)
_SERVE = (
    *(r"\w*(host|port|api_key|parser|template|template_kwargs|template_name|timeout|load_format)",),
    *(r"\w*(tokenizer|metric|warmup|weight_loader|buckets?)\w*", r"(log|ssl|grpc|otlp)_\w+"),
    *("served_model_name", "random_seed", "download_dir", "sleep_on_idle", "weight_version"),
    *("dist_init_addr", "node_rank", "base_gpu_id", "gpu_id_step", "numa_node"),
    *("stream_interval", "decode_log_interval", "enable_(cache_report|trace)", "show_time_cost"),
    *("model_loader_extra_config", "crash_dump_folder", "allow_auto_truncate", "tool_server"),
    *("load_balance_method", "sampling_defaults", "max_queued_requests", "file_storage_path"),
    *(r"(constrained_json|uvicorn|http2|fastapi|gc|asr|allowed|media_url)_\w+", "trace_modules"),
    *("enable_(http2|ssl_refresh|request_time_stats_logging|custom_logit_processor)",),
    *("preferred_sampling_params", "incremental_streaming_output", "batch_notify_size"),
    *("stream_(output|response_default_include_usage)", "disable_outlines_disk_cache"),
)
_ACCOUNTED_FOR = re.compile("|".join((*_FOLLOWED, *_SIZE_THE_POOLS, *_CHOOSE_KERNELS, *_SERVE)))


def is_accounted_for(option: str) -> bool:
    """Say whether the stand-in model gets this option, or it changes no slot that is handed out."""
    return bool(_ACCOUNTED_FOR.fullmatch(option))


def reaches_the_scheduler(option: str) -> bool:
    return option in _FOLLOWED


def only_serves(option: str) -> bool:
    """Say whether this option is about the server around the scheduler."""
    return any(re.fullmatch(pattern, option) for pattern in _SERVE)
