"""The flags of `vllm serve`, as each release's parser has them.

This file is generated: docs/planning.md says how.

A row gives a flag's spellings, with ! before one that turns a switch off. If the flag takes values,
the row goes on with their number and their kind, with ? if None is allowed, and ends with the
choices or the JSON keys. An indented line continues a row.
"""

ROWS: dict[tuple[str, ...], str] = {
    ("0.26.0",): """
--attention-backend 1 choice? AUTO CPU_ATTN CUSTOM CUTLASS_MLA FLASHINFER FLASHINFER_MLA
  FLASHINFER_MLA_SPARSE FLASHINFER_MLA_SPARSE_DSV4 FLASHINFER_MLA_SPARSE_SM120 FLASHMLA
  FLASHMLA_SPARSE FLASHMLA_SPARSE_DSV4 FLASH_ATTN FLASH_ATTN_DIFFKV FLASH_ATTN_MLA
  FLASH_ATTN_MLA_SPARSE FLEX_ATTENTION HPC_ATTN MINIMAX_M3_SPARSE NO_ATTENTION ROCM_AITER_FA
  ROCM_AITER_MLA ROCM_AITER_MLA_SPARSE ROCM_AITER_TRITON_MLA ROCM_AITER_UNIFIED_ATTN ROCM_ATTN
  ROCM_FLASHMLA_SPARSE_DSV4 TOKENSPEED_MLA TORCH_SDPA TRITON_ATTN TRITON_ATTN_DIFFKV TRITON_MLA
  TURBOQUANT XPU_MLA_SPARSE
--attention-config| -ac 1 json backend backend_per_kind disable_flashinfer_q_quantization
  flash_attn_max_num_splits_for_cuda_graph flash_attn_version flex_attn_block_m flex_attn_block_n
  flex_attn_kv_block_size flex_attn_q_block_size indexer_kv_dtype mla_prefill_backend
  sparse_mla_force_mqa tq_max_kv_splits_for_cuda_graph use_fp4_indexer_cache use_non_causal
  use_prefill_decode_attention use_prefill_query_quantization use_trtllm_attention
--kernel-config 1 json enable_bf16x3_router_gemm enable_cutedsl_warmup enable_flashinfer_autotune
  ir_op_priority linear_backend moe_backend
--max-long-partial-prefills 1 int
--max-num-partial-prefills 1 int
--moe-backend 1 choice aiter auto cutlass deep_gemm deep_gemm_mega_moe emulation flashinfer_b12x
  flashinfer_cutedsl flashinfer_cutlass flashinfer_trtllm flydsl hpc humming marlin triton
  triton_unfused
--spec-method 1 choice? bailing_hybrid_mtp custom_class deepseek_mtp dflash draft_model dspark eagle
  eagle3 ernie_mtp exaone4_5_mtp exaone_moe_mtp extract_hidden_states gemma4_mtp glm4_moe_lite_mtp
  glm4_moe_mtp glm_ocr_mtp hy_v3_mtp inkling_mtp longcat_flash_mtp medusa mimo_mtp mimo_v2_mtp
  minimax_m3_mtp mlp_speculator mtp nemotron_h_mtp ngram ngram_gpu pangu_ultra_moe_mtp qwen3_5_mtp
  qwen3_next_mtp step3p5_mtp suffix
""",
    ("0.26.0", "0.27.0"): """
--all2all-backend 1 choice allgather_reducescatter deepep_high_throughput deepep_low_latency
  deepep_v2 flashinfer_all2allv flashinfer_nvlink_one_sided flashinfer_nvlink_two_sided
  mori_high_throughput mori_low_latency naive nixl_ep pplx
--calculate-kv-scales| !--no-calculate-kv-scales
--collect-detailed-traces + choice? all all,model all,worker model model,all model,worker worker
  worker,all worker,model
--compilation-config| -cc 1 json _attention_ops backend cache_dir compilation_time
  compile_cache_save_format compile_mm_encoder compile_ranges_endpoints compile_sizes
  cudagraph_capture_sizes cudagraph_copy_inputs cudagraph_mm_encoder cudagraph_mode
  cudagraph_num_of_warmups cudagraph_specialize_lora custom_ops debug_dump_path disabled_custom_ops
  dynamic_shapes_config enabled_custom_ops encoder_compilation_time
  encoder_cudagraph_max_frames_per_batch encoder_cudagraph_max_vision_items_per_batch
  encoder_cudagraph_token_budgets fast_moe_cold_start inductor_compile_config inductor_passes
  ir_enable_torch_wrap local_cache_dir max_cudagraph_capture_size mode pass_config splitting_ops
  static_all_moe_layers static_forward_context traced_files use_inductor_graph_partition
--dcp-comm-backend 1 choice a2a ag_rs
--disable-cascade-attn| !--no-disable-cascade-attn
--disable-chunked-mm-input| !--no-disable-chunked-mm-input
--disable-custom-all-reduce| !--no-disable-custom-all-reduce
--disable-fastapi-docs| !--no-disable-fastapi-docs
--disable-hybrid-kv-cache-manager| !--no-disable-hybrid-kv-cache-manager
--disable-nccl-for-dp-synchronization| !--no-disable-nccl-for-dp-synchronization
--disable-sliding-window| !--no-disable-sliding-window
--disable-uvicorn-access-log| !--no-disable-uvicorn-access-log
--ec-transfer-config 1 json? ec_buffer_device ec_buffer_size ec_connector ec_connector_extra_config
  ec_connector_module_path ec_ip ec_parallel_size ec_port ec_rank ec_role engine_id
--enable-auto-tool-choice| !--no-enable-auto-tool-choice
--enable-bf16x3-router-gemm| !--no-enable-bf16x3-router-gemm
--enable-chunked-prefill| !--no-enable-chunked-prefill
--enable-cumem-allocator| !--no-enable-cumem-allocator
--enable-dbo| !--no-enable-dbo
--enable-elastic-ep| !--no-enable-elastic-ep
--enable-ep-weight-filter| !--no-enable-ep-weight-filter
--enable-eplb| !--no-enable-eplb
--enable-expert-parallel| !--no-enable-expert-parallel| -ep
--enable-flash-late-interaction| !--no-enable-flash-late-interaction
--enable-flashinfer-autotune| !--no-enable-flashinfer-autotune
--enable-force-include-usage| !--no-enable-force-include-usage
--enable-layerwise-nvtx-tracing| !--no-enable-layerwise-nvtx-tracing
--enable-log-deltas| !--no-enable-log-deltas
--enable-log-outputs| !--no-enable-log-outputs
--enable-log-requests| !--no-enable-log-requests
--enable-logging-iteration-details| !--no-enable-logging-iteration-details
--enable-lora| !--no-enable-lora
--enable-mamba-cache-stochastic-rounding| !--no-enable-mamba-cache-stochastic-rounding
--enable-mfu-metrics| !--no-enable-mfu-metrics
--enable-mixed-moe-lora-format| !--no-enable-mixed-moe-lora-format
--enable-mm-embeds| !--no-enable-mm-embeds
--enable-moe-shared-loras| !--no-enable-moe-shared-loras
--enable-offline-docs| !--no-enable-offline-docs
--enable-per-request-metrics| !--no-enable-per-request-metrics
--enable-prefix-caching| !--no-enable-prefix-caching
--enable-prompt-embeds| !--no-enable-prompt-embeds
--enable-prompt-tokens-details| !--no-enable-prompt-tokens-details
--enable-request-id-headers| !--no-enable-request-id-headers
--enable-return-routed-experts| !--no-enable-return-routed-experts
--enable-server-load-tracking| !--no-enable-server-load-tracking
--enable-sleep-mode| !--no-enable-sleep-mode
--enable-ssl-refresh| !--no-enable-ssl-refresh
--enable-tokenizer-info-endpoint| !--no-enable-tokenizer-info-endpoint
--enable-tower-connector-lora| !--no-enable-tower-connector-lora
--gdn-prefill-backend 1 choice cutedsl flashinfer triton
--gpu-memory-utilization 1 float
--kv-cache-dtype 1 choice auto bfloat16 float16 fp8 fp8_ds_mla fp8_e4m3 fp8_e5m2 fp8_inc
  fp8_per_token_head int4_per_token_head int8_per_token_head nvfp4 turboquant_3bit_nc
  turboquant_4bit_nc turboquant_k3v4_nc turboquant_k8v4
--kv-transfer-config 1 json? enable_permute_local_kv engine_id kv_buffer_device kv_buffer_size
  kv_connector kv_connector_extra_config kv_connector_module_path kv_ip kv_load_failure_policy
  kv_parallel_size kv_port kv_rank kv_role
--linear-backend 1 choice aiter auto conch cutlass deep_gemm emulation exllama fbgemm
  flashinfer_b12x flashinfer_cudnn flashinfer_cutedsl flashinfer_cutlass flashinfer_trtllm humming
  machete marlin torch triton xpu xpu_woq
--log-config-file 1 text?
--mamba-cache-mode 1 choice align all none
--override-attention-dtype 1 text?
--profiler-config 1 json active_iterations capture_torch_profiler delay_iterations
  detailed_trace_annotation ignore_frontend max_iterations profiler torch_profiler_dir
  torch_profiler_dump_cuda_time_total torch_profiler_record_shapes torch_profiler_use_gzip
  torch_profiler_with_flops torch_profiler_with_memory torch_profiler_with_stack wait_iterations
  warmup_iterations
--reasoning-config 1 json? _enabled _reasoning_end_token_ids _reasoning_start_token_ids
  reasoning_end_str reasoning_parser reasoning_start_str
--speculative-config| -sc 1 json? attention_backend code_revision disable_padded_drafter_batch
  draft_load_config draft_model_config draft_parallel_config draft_sample_method
  draft_tensor_parallel_size enforce_eager kv_cache_dtype max_model_len method model moe_backend
  num_speculative_tokens num_speculative_tokens_per_batch_size parallel_drafting prompt_lookup_max
  prompt_lookup_min quantization rejection_sample_method revision
  suffix_decoding_max_cached_requests suffix_decoding_max_spec_factor suffix_decoding_max_tree_depth
  suffix_decoding_min_token_prob synthetic_acceptance_length synthetic_acceptance_rates
  target_model_config target_parallel_config tensor_parallel_size use_heterogeneous_vocab
  use_local_argmax_reduction
""",
    ("0.26.0", "0.27.0", "0.33.0"): """
--diffusion-config| -dc 1 json? canvas_length max_denoising_steps
--renderer-num-workers 1 int
""",
    ("0.26.0", "0.27.0", "0.33.0", "0.35.0"): """
--additional-config 1 text
--aggregate-engine-logging
--allow-credentials| !--no-allow-credentials
--allow-deprecated-quantization| !--no-allow-deprecated-quantization
--allowed-headers 1 json
--allowed-local-media-path 1 text
--allowed-media-domains + text?
--allowed-methods 1 json
--allowed-origins 1 json
--api-key + text?
--api-server-count| -asc 1 int
--async-scheduling| !--no-async-scheduling
--block-size 1 int
--chat-template 1 text?
--chat-template-content-format 1 choice auto openai string
--code-revision 1 text?
--config 1 text
--config-format 1 text
--convert 1 choice auto classify embed none
--cp-kv-cache-interleave-size 1 int
--cpu-distributed-timeout-seconds 1 int?
--cpu-offload-gb 1 float
--cpu-offload-params + text
--cudagraph-capture-sizes + int
--cudagraph-metrics| !--no-cudagraph-metrics
--data-parallel-address| -dpa 1 text
--data-parallel-backend| -dpb 1 text
--data-parallel-external-lb| !--no-data-parallel-external-lb| -dpe
--data-parallel-hybrid-lb| !--no-data-parallel-hybrid-lb| -dph
--data-parallel-multi-port-external-lb| -dpm
--data-parallel-rank| -dpn 1 int
--data-parallel-rpc-port| -dpp 1 int
--data-parallel-size-local| -dpl 1 int
--data-parallel-size| -dp 1 int
--data-parallel-start-rank| -dpr 1 int
--data-parallel-supervisor-port 1 int
--dbo-decode-token-threshold 1 int
--dbo-prefill-token-threshold 1 int
--dcp-kv-cache-interleave-size 1 int
--decode-context-parallel-size| -dcp 1 int
--default-chat-template-kwargs 1 json
--default-mm-loras 1 json?
--device-ids 1 text
--disable-access-log-for-endpoints 1 text?
--disable-log-stats
--distributed-executor-backend 1 text?
--distributed-timeout-seconds 1 int?
--download-dir 1 text?
--dp-supervisor-probe-failure-threshold 1 int
--dp-supervisor-probe-interval-s 1 float
--dp-supervisor-probe-timeout-s 1 float
--dtype 1 choice auto bfloat16 float float16 float32 half
--enforce-eager| !--no-enforce-eager
--eplb-config 1 json
--exclude-tools-when-tool-choice-none| !--no-exclude-tools-when-tool-choice-none
--expert-placement-strategy 1 choice linear round_robin
--fail-on-environ-validation| !--no-fail-on-environ-validation
--fingerprint-mode 1 choice custom full hash none
--fingerprint-value 1 text?
--fully-sharded-loras| !--no-fully-sharded-loras
--generation-config 1 text
--grpc
--h11-max-header-count 1 int
--h11-max-incomplete-event-size 1 int
--headless
--help| -h
--hf-config-path 1 text?
--hf-overrides 1 text
--hf-token ? text
--host 1 text?
--ignore-patterns + text
--interleave-mm-strings| !--no-interleave-mm-strings
--io-processor-plugin 1 text?
--ir-op-priority 1 json
--jit-monitor-mode 1 choice error warn
--jit-monitor-verbose| !--no-jit-monitor-verbose
--kv-cache-dtype-skip-layers + text
--kv-cache-memory-bytes 1 size?
--kv-cache-metrics-sample 1 float
--kv-cache-metrics| !--no-kv-cache-metrics
--kv-events-config 1 json? buffer_steps enable_kv_cache_events endpoint hwm max_queue_size publisher
  replay_endpoint topic
--kv-offloading-backend 1 choice lmcache native
--kv-offloading-size 1 float?
--kv-sharing-fast-prefill| !--no-kv-sharing-fast-prefill
--language-model-only| !--no-language-model-only
--limit-mm-per-prompt 1 json
--load-format 1 text
--log-error-stack| !--no-log-error-stack
--logits-processors + text?
--logprobs-mode 1 choice processed_logits processed_logprobs raw_logits raw_logprobs
--long-prefill-token-threshold 1 int
--lora-dtype 1 choice auto bfloat16 float16
--lora-modules + text?
--lora-target-modules + text?
--mamba-backend 1 text
--mamba-block-size 1 int?
--mamba-cache-dtype 1 choice auto bfloat16 float16 float32
--mamba-cache-philox-rounds 1 int
--mamba-ssm-cache-dtype 1 choice auto bfloat16 float16 float32
--master-addr 1 text
--master-port 1 int
--max-cpu-loras 1 int?
--max-cudagraph-capture-size 1 int
--max-log-len 1 int?
--max-logprobs 1 int
--max-lora-rank 1 choice 1 128 16 256 32 320 512 64 8
--max-loras 1 int
--max-model-len 1 size
--max-num-batched-tokens 1 size
--max-num-scheduled-tokens 1 size?
--max-num-seqs 1 int
--max-parallel-loading-workers 1 int?
--media-io-kwargs 1 json
--middleware 1 text
--mm-encoder-attn-backend 1 text?
--mm-encoder-attn-dtype 1 choice? fp8
--mm-encoder-fp8-scale-path 1 text?
--mm-encoder-fp8-scale-save-margin 1 float
--mm-encoder-fp8-scale-save-path 1 text?
--mm-encoder-only| !--no-mm-encoder-only
--mm-encoder-tp-mode 1 choice data weights
--mm-ipc-gpu-memory-gb 1 float
--mm-processor-cache-gb 1 float
--mm-processor-cache-type 1 choice lru shm
--mm-processor-kwargs 1 json?
--mm-shm-cache-max-object-size-mb 1 int
--mm-tensor-ipc 1 choice direct_rpc torch_shm
--model 1 text
--model-class-overrides 1 json
--model-impl 1 text
--model-loader-extra-config 1 text
--nnodes| -n 1 int
--node-rank| -r 1 int
--num-gpu-blocks-override 1 int?
--numa-bind-cpus + text?
--numa-bind-nodes + int?
--numa-bind| !--no-numa-bind
--offload-backend 1 choice auto prefetch uva
--offload-group-size 1 int
--offload-num-in-group 1 int
--offload-params + text
--offload-prefetch-step 1 int
--optimization-level 1 text
--otlp-traces-endpoint 1 text?
--override-generation-config 1 json
--performance-mode 1 choice balanced interactivity throughput
--pipeline-parallel-size| -pp 1 int
--pooler-config 1 json?
--port 1 int
--prefill-context-parallel-size| -pcp 1 int
--prefill-schedule-interval 1 int
--prefix-caching-hash-algo 1 choice sha256 sha256_cbor xxhash xxhash_cbor
--prefix-match-unit 1 int?
--pt-load-map-location 1 text
--quantization-config 1 json?
--quantization| -q 1 text?
--ray-workers-use-nsight| !--no-ray-workers-use-nsight
--reasoning-parser 1 text
--reasoning-parser-plugin 1 text
--response-role 1 text
--return-tokens-as-token-ids| !--no-return-tokens-as-token-ids
--revision 1 text?
--root-path 1 text?
--runner 1 choice auto draft generate pooling
--safetensors-load-strategy 1 choice? eager lazy prefetch torchao
--safetensors-prefetch-block-size 1 size
--safetensors-prefetch-num-threads 1 int
--scheduler-cls 1 text?
--scheduler-reserve-full-isl| !--no-scheduler-reserve-full-isl
--scheduling-policy 1 choice fcfs priority
--seed 1 int
--served-model-name + text?
--show-hidden-metrics-for-version 1 text?
--shutdown-timeout 1 int
--skip-mm-profiling| !--no-skip-mm-profiling
--skip-tokenizer-init| !--no-skip-tokenizer-init
--spec-model 1 text?
--spec-tokens 1 int
--specialize-active-lora| !--no-specialize-active-lora
--ssl-ca-certs 1 text?
--ssl-cert-reqs 1 int
--ssl-certfile 1 text?
--ssl-ciphers 1 text?
--ssl-keyfile 1 text?
--stream-interval 1 int
--structured-outputs-config 1 json backend disable_additional_properties disable_any_whitespace
  enable_in_reasoning reasoning_parser reasoning_parser_plugin
--tensor-parallel-size| -tp 1 int
--tokenizer 1 text
--tokenizer-mode 1 text
--tokenizer-revision 1 text?
--tokens-only| !--no-tokens-only
--tool-call-parser 1 text?
--tool-parser-plugin 1 text
--tool-server 1 text?
--trust-remote-code| !--no-trust-remote-code
--trust-request-chat-template| !--no-trust-request-chat-template
--ubatch-size 1 int
--uds 1 text?
--use-fp64-gumbel| !--no-use-fp64-gumbel
--use-tqdm-on-load| !--no-use-tqdm-on-load
--uvicorn-log-level 1 choice critical debug error info trace warning
--video-pruning-rate 1 float?
--watermark 1 float
--weight-transfer-config 1 json? backend
--worker-cls 1 text
--worker-extension-cls 1 text
""",
    ("0.27.0",): """
--attention-backend 1 choice? AUTO CPU_ATTN CUSTOM CUTLASS_MLA CUTLASS_MSA FLASHINFER FLASHINFER_MLA
  FLASHINFER_MLA_SPARSE FLASHINFER_MLA_SPARSE_DSV4 FLASHINFER_MLA_SPARSE_SM120 FLASHMLA
  FLASHMLA_SPARSE FLASHMLA_SPARSE_DSV4 FLASH_ATTN FLASH_ATTN_DIFFKV FLASH_ATTN_MLA
  FLASH_ATTN_MLA_SPARSE FLEX_ATTENTION HPC_ATTN MINIMAX_M3_SPARSE NO_ATTENTION ROCM_AITER_FA
  ROCM_AITER_MLA ROCM_AITER_MLA_SPARSE ROCM_AITER_TRITON_MLA ROCM_AITER_UNIFIED_ATTN ROCM_ATTN
  ROCM_FLASHMLA_SPARSE_DSV4 TOKENSPEED_MLA TORCH_SDPA TRITON_ATTN TRITON_ATTN_DIFFKV TRITON_MLA
  TRITON_MSA TURBOQUANT XPU_MLA_SPARSE
--attention-config| -ac 1 json backend backend_per_kind disable_flashinfer_q_quantization
  flash_attn_max_num_splits_for_cuda_graph flash_attn_version flex_attn_block_m flex_attn_block_n
  flex_attn_kv_block_size flex_attn_q_block_size indexer_kv_dtype minimax_m3_msa_decode_backend
  mla_prefill_backend sparse_mla_force_mqa tq_max_kv_splits_for_cuda_graph use_fp4_indexer_cache
  use_non_causal use_prefill_decode_attention use_prefill_query_quantization use_trtllm_attention
--enable-fault-tolerance| !--no-enable-fault-tolerance
--kda-prefill-backend 1 choice auto flashkda triton
--kernel-config 1 json enable_bf16x3_router_gemm enable_cutedsl_warmup enable_flashinfer_autotune
  enable_jit_warmup ir_op_priority linear_backend moe_backend
--moe-backend 1 choice aiter auto batched_triton cutlass deep_gemm deep_gemm_mega_moe emulation
  flashinfer_b12x flashinfer_cutedsl flashinfer_cutlass flashinfer_trtllm flydsl hpc humming marlin
  triton triton_unfused
--spec-method 1 choice? bailing_hybrid_mtp custom_class deepseek_mtp dflash draft_model dspark eagle
  eagle3 ernie_mtp exaone4_5_mtp exaone_moe_mtp extract_hidden_states gemma4_mtp glm4_moe_lite_mtp
  glm4_moe_mtp glm_ocr_mtp hy_v3_mtp inkling_mtp kimi_k3_mtp longcat_flash_mtp medusa mimo_mtp
  mimo_v2_mtp minimax_m3_mtp mlp_speculator mtp nemotron_h_mtp ngram ngram_gpu pangu_ultra_moe_mtp
  qwen3_5_mtp qwen3_next_mtp step3p5_mtp suffix
""",
    ("0.27.0", "0.33.0", "0.35.0"): """
--cohere-format 1 text
--cohere-is-reasoning-model| !--no-cohere-is-reasoning-model
--fault-tolerance-config 1 json
--mamba-ssu-algorithm 1 choice? auto horizontal simple vertical
--mm-hasher-algorithm 1 choice blake3 sha256 sha512
--replayssm-buffer-len 1 int
--use-replayssm| !--no-use-replayssm
--video-pruning-method 1 choice evs vidcom2
""",
    ("0.33.0",): """
--all2all-backend 1 choice allgather_reducescatter deepep_high_throughput deepep_low_latency
  deepep_v2 flashinfer_all2allv flashinfer_nvlink_one_sided flashinfer_nvlink_two_sided moonep
  mori_high_throughput mori_low_latency naive nixl_ep pplx
--attention-backend 1 choice? AMX_MLA AUTO B12X CPU_ATTN CPU_MLA CUSTOM CUTLASS_MLA CUTLASS_MSA
  FLASHINFER FLASHINFER_MLA FLASHINFER_MLA_SPARSE FLASHINFER_MLA_SPARSE_DSV4
  FLASHINFER_MLA_SPARSE_DSV41 FLASHINFER_MLA_SPARSE_SM120 FLASHINFER_MLA_SPARSE_SM90 FLASHMLA
  FLASHMLA_MEGA_ATTN_DSV41 FLASHMLA_SPARSE FLASHMLA_SPARSE_DSV4 FLASHMLA_SPARSE_DSV41 FLASH_ATTN
  FLASH_ATTN_DIFFKV FLASH_ATTN_MLA FLASH_ATTN_MLA_SPARSE FLASH_ATTN_MLA_SPARSE_FA4 FLEX_ATTENTION
  HPC_ATTN MINIMAX_M3_SPARSE NO_ATTENTION ROCM_AITER_FA ROCM_AITER_MLA ROCM_AITER_MLA_SPARSE
  ROCM_AITER_TRITON_MLA ROCM_AITER_UNIFIED_ATTN ROCM_ATTN ROCM_FLASHMLA_SPARSE_DSV4
  ROCM_FLASHMLA_SPARSE_DSV41 ROCM_OCTAVE ROCM_SEGMENTED_ATTN STEP5_DSA TOKENSPEED_MLA TORCH_SDPA
  TRITON_ATTN TRITON_ATTN_DIFFKV TRITON_FLASHINFER TRITON_FLASH_ATTN TRITON_MLA TRITON_MSA
  TURBOQUANT ULTRAQUANT XPU_MLA_SPARSE
--attention-config| -ac 1 json backend backend_per_kind disable_flashinfer_q_quantization
  flash_attn_max_num_splits_for_cuda_graph flash_attn_version flex_attn_block_m flex_attn_block_n
  flex_attn_kv_block_size flex_attn_q_block_size hisparse_config indexer_kv_dtype
  indexer_sparse_logits indexer_tp_shard_min_rows minimax_m3_indexer_cp
  minimax_m3_msa_decode_backend mla_prefill_backend sparse_mla_force_mqa
  sparse_mla_prefill_workspace_factor tokenspeed_mla_min_split_kv tq_max_kv_splits_for_cuda_graph
  trtllm_ragged_backend use_non_causal use_prefill_query_quantization use_trtllm_attention
--compilation-config| -cc 1 json _attention_ops backend cache_dir compilation_time
  compile_cache_save_format compile_mm_encoder compile_ranges_endpoints compile_sizes
  cudagraph_capture_sizes cudagraph_copy_inputs cudagraph_decoder_replay cudagraph_mm_encoder
  cudagraph_mode cudagraph_num_of_warmups cudagraph_specialize_lora custom_ops debug_dump_path
  decoder_replay_cudagraph_capture_sizes decoder_replay_trim_threshold disabled_custom_ops
  dynamic_shapes_config enabled_custom_ops encoder_compilation_time
  encoder_cudagraph_max_frames_per_batch encoder_cudagraph_max_vision_items_per_batch
  encoder_cudagraph_token_budgets fast_moe_cold_start inductor_compile_config inductor_passes
  ir_enable_torch_wrap local_cache_dir max_cudagraph_capture_size mode pass_config splitting_ops
  static_all_moe_layers static_forward_context traced_files use_inductor_graph_partition
--disable-cascade-attn| !--no-disable-cascade-attn| !--enable-cascade-attn
--engram-config 1 json? cpu_offload dp_shared_memory embedding_across_dp use_thp
--gdn-prefill-backend 1 choice aiter_flydsl cutedsl flashinfer sycl triton
--gpu-memory-utilization| --device-memory-utilization 1 float
--kernel-config 1 json enable_cutedsl_warmup enable_flashinfer_autotune enable_jit_warmup
  enable_rocm_segmented_attn_autotune ir_op_priority linear_backend linear_backend_per_quant
  moe_backend monokernel sparse_indexer_topk_backend
--kv-cache-dtype 1 choice auto bfloat16 float16 fp8 fp8_ds_mla fp8_e4m3 fp8_e5m2 fp8_inc
  fp8_per_token_head int4_per_token_head int8_per_token_head nvfp4 nvfp4_4over6 nvfp4_ds_mla
  octave_k3v3 octave_k3v3_compact octave_k3v4 turboquant_3bit_nc turboquant_4bit_nc
  turboquant_k3v4_nc turboquant_k8v4 ultraquant_4bit
--log-config-file 1 text
--mamba-cache-mode 1 choice align none
--moe-backend 1 choice aiter aiter_mega_moe aiter_triton_mxfp4_bf16 aiter_triton_mxfp4_mxfp4 auto
  b12x batched_triton cutlass deep_gemm deep_gemm_mega_moe emulation flashinfer_b12x
  flashinfer_cutedsl flashinfer_cutlass flashinfer_moe_ep_cutedsl flashinfer_moe_ep_mega_deep_gemm
  flashinfer_trtllm flydsl hpc humming marlin rdna3 triton triton_unfused
--sparse-indexer-topk-backend 1 choice aiter auto cooperative deep_select flashinfer per_row
  persistent torch
--spec-method 1 choice? bailing_hybrid_mtp bailing_hybrid_v3_mtp custom_class deepseek_mtp dflash
  dots3_note_mtp draft_model dspark eagle eagle3 ernie_mtp exaone4_5_mtp exaone_moe_mtp
  extract_hidden_states gemma4_mtp glm4_moe_lite_mtp glm4_moe_mtp glm5_next_mtp glm_ocr_mtp
  hy_v3_mtp hy_v4_mtp inkling_mtp kimi_k3_mtp longcat_flash_mtp mimo_mtp mimo_v2_mtp minimax_m3_mtp
  mtp nemotron_h_mtp ngram ngram_gpu pangu_ultra_moe_mtp qwen3_5_mtp qwen3_next_mtp qwen4_exp_mtp
  step3p5_mtp step5_mtp suffix
--speculative-config| -sc 1 json? attention_backend code_revision disable_eagle_block_drop
  disable_lookahead_block_hashes disable_padded_drafter_batch draft_lm_head_quantization
  draft_load_config draft_model_config draft_parallel_config draft_sample_method
  draft_tensor_parallel_size dspark_draft_topk enable_adaptive_verification enforce_eager
  fly_entropy_threshold fly_entropy_top_k fly_window_size index_share_for_mtp_iteration
  kv_cache_dtype max_model_len method model moe_backend num_speculative_tokens
  num_speculative_tokens_per_batch_size parallel_drafting prompt_lookup_max prompt_lookup_min
  quantization rejection_sample_method revision suffix_decoding_max_cached_requests
  suffix_decoding_max_spec_factor suffix_decoding_max_tree_depth suffix_decoding_min_token_prob
  synthetic_acceptance_length synthetic_acceptance_rates target_model_config target_parallel_config
  tensor_parallel_size use_heterogeneous_vocab use_local_argmax_reduction xpress_topc
--watermark-config 1 json? algorithm allow_target_only_watermarking alpha context_width
  deduplicate_contexts deduplicate_contexts_max_history key prf
""",
    ("0.33.0", "0.35.0"): """
--anthropic-disabled-thinking-effort 1 choice auto high low max medium none xhigh
--aux-output-config 1 json enable_return_routed_experts max_bytes
--collect-detailed-traces + choice? all model worker
--custom-histogram-buckets 1 json?
--dcp-comm-backend 1 choice? a2a ag_rs
--dcp-q-replicate| !--no-dcp-q-replicate
--disable-chunked-mm-input| !--no-disable-chunked-mm-input| !--enable-chunked-mm-input
--disable-custom-all-reduce| !--no-disable-custom-all-reduce| !--enable-custom-all-reduce
--disable-fastapi-docs| !--no-disable-fastapi-docs| !--enable-fastapi-docs
--disable-hybrid-kv-cache-manager| !--no-disable-hybrid-kv-cache-manager|
  !--enable-hybrid-kv-cache-manager
--disable-nccl-for-dp-synchronization| !--no-disable-nccl-for-dp-synchronization|
  !--enable-nccl-for-dp-synchronization
--disable-sliding-window| !--no-disable-sliding-window| !--enable-sliding-window
--disable-uvicorn-access-log| !--no-disable-uvicorn-access-log| !--enable-uvicorn-access-log
--dp-sync-interval 1 int
--ec-manager-config 1 json encoder_cache_manager_cls manager_config
--ec-transfer-config 1 json? ec_buffer_device ec_buffer_size ec_connector ec_connector_extra_config
  ec_connector_module_path ec_ip ec_port ec_role engine_id mm_encoder_output_widths
--elastic-ep-max-dp-size 1 int
--enable-auto-tool-choice| !--no-enable-auto-tool-choice| !--disable-auto-tool-choice
--enable-batch-sharded-sampling| !--no-enable-batch-sharded-sampling|
  !--disable-batch-sharded-sampling
--enable-chunked-prefill| !--no-enable-chunked-prefill| !--disable-chunked-prefill
--enable-cumem-allocator| !--no-enable-cumem-allocator| !--disable-cumem-allocator
--enable-dbo| !--no-enable-dbo| !--disable-dbo
--enable-elastic-ep| !--no-enable-elastic-ep| !--disable-elastic-ep
--enable-ep-weight-filter| !--no-enable-ep-weight-filter| !--disable-ep-weight-filter
--enable-eplb| !--no-enable-eplb| !--disable-eplb
--enable-expert-parallel| !--no-enable-expert-parallel| !--disable-expert-parallel| -ep
--enable-fault-tolerance| !--no-enable-fault-tolerance| !--disable-fault-tolerance
--enable-flash-late-interaction| !--no-enable-flash-late-interaction|
  !--disable-flash-late-interaction
--enable-flashinfer-autotune| !--no-enable-flashinfer-autotune| !--disable-flashinfer-autotune
--enable-force-include-usage| !--no-enable-force-include-usage| !--disable-force-include-usage
--enable-hc-sp| !--no-enable-hc-sp| !--disable-hc-sp
--enable-layerwise-nvtx-tracing| !--no-enable-layerwise-nvtx-tracing|
  !--disable-layerwise-nvtx-tracing
--enable-log-deltas| !--no-enable-log-deltas| !--disable-log-deltas
--enable-log-outputs| !--no-enable-log-outputs| !--disable-log-outputs
--enable-log-requests| !--no-enable-log-requests| !--disable-log-requests
--enable-logging-iteration-details| !--no-enable-logging-iteration-details|
  !--disable-logging-iteration-details
--enable-lora| !--no-enable-lora| !--disable-lora
--enable-mamba-cache-stochastic-rounding| !--no-enable-mamba-cache-stochastic-rounding|
  !--disable-mamba-cache-stochastic-rounding
--enable-mamba-shared-prefix-checkpoint| !--no-enable-mamba-shared-prefix-checkpoint|
  !--disable-mamba-shared-prefix-checkpoint
--enable-mfu-metrics| !--no-enable-mfu-metrics| !--disable-mfu-metrics
--enable-mixed-moe-lora-format| !--no-enable-mixed-moe-lora-format| !--disable-mixed-moe-lora-format
--enable-mm-embeds| !--no-enable-mm-embeds| !--disable-mm-embeds
--enable-moe-shared-loras| !--no-enable-moe-shared-loras| !--disable-moe-shared-loras
--enable-nccl-comm-suspend| !--no-enable-nccl-comm-suspend| !--disable-nccl-comm-suspend
--enable-offline-docs| !--no-enable-offline-docs| !--disable-offline-docs
--enable-per-request-metrics| !--no-enable-per-request-metrics| !--disable-per-request-metrics
--enable-prefix-caching| !--no-enable-prefix-caching| !--disable-prefix-caching
--enable-prompt-embeds| !--no-enable-prompt-embeds| !--disable-prompt-embeds
--enable-prompt-tokens-details| !--no-enable-prompt-tokens-details| !--disable-prompt-tokens-details
--enable-request-id-headers| !--no-enable-request-id-headers| !--disable-request-id-headers
--enable-return-routed-experts| !--no-enable-return-routed-experts| !--disable-return-routed-experts
--enable-scale-out| !--no-enable-scale-out| !--disable-scale-out
--enable-server-load-tracking| !--no-enable-server-load-tracking| !--disable-server-load-tracking
--enable-shm-tensor-arena| !--no-enable-shm-tensor-arena| !--disable-shm-tensor-arena
--enable-sleep-mode| !--no-enable-sleep-mode| !--disable-sleep-mode
--enable-ssl-refresh| !--no-enable-ssl-refresh| !--disable-ssl-refresh
--enable-tokenizer-info-endpoint| !--no-enable-tokenizer-info-endpoint|
  !--disable-tokenizer-info-endpoint
--enable-tower-connector-lora| !--no-enable-tower-connector-lora| !--disable-tower-connector-lora
--enable-trace-replay| !--no-enable-trace-replay| !--disable-trace-replay
--grpc-port 1 int?
--kda-decode-backend 1 choice auto flashinfer native triton
--kda-prefill-backend 1 choice auto flashinfer flashkda fused triton
--kv-transfer-config 1 json? enable_permute_local_kv engine_id kv_buffer_device kv_connector
  kv_connector_extra_config kv_connector_module_path kv_load_failure_policy kv_port kv_role
--linear-backend 1 choice aiter auto b12x conch cutlass deep_gemm emulation exllama fbgemm
  flashinfer_b12x flashinfer_cudnn flashinfer_cutedsl flashinfer_cutlass flashinfer_trtllm humming
  machete marlin torch triton xpu xpu_woq
--log-level 1 choice CRITICAL DEBUG ERROR INFO NOTSET WARNING
--logging-config 1 json configure_logging formatter log_level pylogging_config_file
--long-prefill-token-threshold-adaptive| !--no-long-prefill-token-threshold-adaptive
--max-lora-cls-labels 1 int?
--max-num-active-seqs 1 int?
--max-num-queued-reqs 1 int?
--max-num-queued-tokens 1 size?
--mm-device-do-normalize| !--no-mm-device-do-normalize
--mm-processor-device 1 text
--monokernel| !--no-monokernel
--per-request-spec-decode-metrics 1 choice detailed none summary
--prefix-cache-retention-interval 1 int?
--profiler-config 1 json active_iterations capture_torch_profiler delay_iterations
  detailed_trace_annotation ignore_frontend max_iterations profiler proton_backend proton_context
  proton_data proton_graph_attribution proton_hook proton_mode proton_output_format
  proton_profiler_dir torch_profiler_activities torch_profiler_dir
  torch_profiler_dump_cuda_time_total torch_profiler_record_shapes torch_profiler_use_gzip
  torch_profiler_with_flops torch_profiler_with_memory torch_profiler_with_stack wait_iterations
  warmup_iterations
--reasoning-config 1 json? _enabled _natural_reasoning_end_token_ids _reasoning_end_token_ids
  _reasoning_start_token_ids reasoning_end_str reasoning_parser reasoning_start_str
--reasoning-effort-map 1 json
--return-sampling-mask| !--no-return-sampling-mask
--sleep-mode-backend 1 text
--sleep-mode-offload-cudagraph| !--no-sleep-mode-offload-cudagraph
--sleep-preserve-parameter-names + text
--sse-keep-alive-interval 1 int
--swa-bounded-replay| !--no-swa-bounded-replay
--tool-strict-level 1 choice? auto function parameter
--trust-request-mm-kwargs| !--no-trust-request-mm-kwargs
--watchdog-config 1 json check_interval dump_dir timeout
""",
    ("0.35.0",): """
--all2all-backend 1 choice allgather_reducescatter alltoall_batched auto deepep_high_throughput
  deepep_low_latency deepep_v2 flashinfer_all2allv flashinfer_nvlink_one_sided
  flashinfer_nvlink_two_sided mooncake_ep moonep mori mori_high_throughput mori_low_latency naive
  nixl_ep pplx
--async-scheduling-depth 1 int
--attention-backend 1 choice? AMX_MLA AUTO B12X CPU_ATTN CPU_MLA CUSTOM CUTLASS_MLA CUTLASS_MSA
  FLASHINFER FLASHINFER_MLA FLASHINFER_MLA_SPARSE FLASHINFER_MLA_SPARSE_DSV4
  FLASHINFER_MLA_SPARSE_DSV41 FLASHINFER_MLA_SPARSE_SM120 FLASHINFER_MLA_SPARSE_SM90 FLASHINFER_TS
  FLASHMLA FLASHMLA_MEGA_ATTN_DSV41 FLASHMLA_SPARSE FLASHMLA_SPARSE_DSV4 FLASHMLA_SPARSE_DSV41
  FLASH_ATTN FLASH_ATTN_DIFFKV FLASH_ATTN_MLA FLASH_ATTN_MLA_SPARSE FLASH_ATTN_MLA_SPARSE_FA4
  FLEX_ATTENTION HPC_ATTN KIMI_K3_KV_BALANCED_MLA MINIMAX_M3_SPARSE NEMOTRON_SHORTCUT_SDSA
  NO_ATTENTION ROCM_AITER_FA ROCM_AITER_MLA ROCM_AITER_MLA_SPARSE ROCM_AITER_TRITON_MLA
  ROCM_AITER_UNIFIED_ATTN ROCM_ATTN ROCM_FLASHMLA_SPARSE_DSV4 ROCM_FLASHMLA_SPARSE_DSV41 ROCM_OCTAVE
  ROCM_RDNA_ATTN ROCM_SEGMENTED_ATTN STEP5_DSA TOKENSPEED_MLA TORCH_SDPA TRITON_ATTN
  TRITON_ATTN_DIFFKV TRITON_FLASHINFER TRITON_FLASH_ATTN TRITON_MLA TRITON_MSA TURBOQUANT ULTRAQUANT
  XPU_MLA_SPARSE
--attention-config| -ac 1 json backend backend_per_kind disable_flashinfer_q_quantization
  flash_attn_max_num_splits_for_cuda_graph flash_attn_version flex_attn_block_m flex_attn_block_n
  flex_attn_kv_block_size flex_attn_q_block_size hisparse_config indexer_decode_cp indexer_kv_dtype
  indexer_logits_dtype indexer_sparse_logits minimax_m3_indexer_cp minimax_m3_msa_decode_backend
  mla_prefill_backend sparse_mla_force_mqa sparse_mla_prefill_workspace_factor sparse_mla_shard_q
  sparse_mla_shard_q_min_tokens sparse_mla_shard_q_mode tokenspeed_mla_min_split_kv
  tq_max_kv_splits_for_cuda_graph trtllm_ragged_backend use_non_causal
  use_prefill_query_quantization use_trtllm_attention
--cache-aware-admission-threshold 1 float
--cache-aware-admission-window 1 int
--checkpoint-prepare-on-startup| !--no-checkpoint-prepare-on-startup
--compilation-config| -cc 1 json _attention_ops backend cache_dir compilation_time
  compile_cache_save_format compile_mm_encoder compile_ranges_endpoints compile_sizes
  cudagraph_capture_sizes cudagraph_copy_inputs cudagraph_decoder_replay cudagraph_mm_encoder
  cudagraph_mode cudagraph_num_of_warmups cudagraph_specialize_lora custom_ops debug_dump_path
  decode_cudagraph_capture_request_sizes decoder_replay_cudagraph_capture_sizes
  decoder_replay_trim_threshold disabled_custom_ops dynamic_shapes_config enabled_custom_ops
  encoder_compilation_time encoder_cudagraph_max_frames_per_batch encoder_cudagraph_max_token_budget
  encoder_cudagraph_max_vision_items_per_batch encoder_cudagraph_token_budgets fast_moe_cold_start
  inductor_compile_config inductor_passes ir_enable_torch_wrap local_cache_dir
  max_cudagraph_capture_size max_decode_cudagraph_capture_requests
  max_decode_cudagraph_capture_tokens max_prefill_cudagraph_capture_tokens mode pass_config
  prefill_cudagraph_capture_token_sizes splitting_ops static_all_moe_layers static_forward_context
  traced_files use_breakable_cudagraph use_inductor_graph_partition
--data-parallel-coordinator-startup-timeout-seconds 1 int
--dbo-schedule 1 choice? all-reduce-overlap dispatch-combine-overlap
--diffusion-config| -dc 1 json? canvas_length max_denoising_steps model_options
--ec-events-config 1 json? buffer_steps enable_ec_cache_events endpoint hwm max_queue_size publisher
  replay_endpoint topic
--enable-extensible-kv-cache| !--no-enable-extensible-kv-cache| !--disable-extensible-kv-cache
--enable-lora-embedding-modules| !--no-enable-lora-embedding-modules|
  !--disable-lora-embedding-modules
--encoder-cache-size 1 int?
--engram-config 1 json? cpu_offload disk_offload dp_shared_memory embedding_across_dp
  peer_group_fetch peer_group_rdma_inflight peer_group_size peer_group_store peer_group_thp_dir
  peer_group_transport use_thp
--gdn-prefill-backend 1 choice aiter_flydsl cutedsl flashinfer hip sycl triton
--gpu-memory-utilization| --device-memory-utilization 1 float?
--headless-client-handshake-address 1 text
--kernel-config 1 json b12x_moe_uncompressed_scales enable_cutedsl_warmup enable_flashinfer_autotune
  enable_flashinfer_mm_encoder_autotune enable_jit_warmup enable_rocm_aiter_gemm_warmup
  enable_rocm_segmented_attn_autotune flashinfer_sparse_mla_kernel ir_op_priority linear_backend
  linear_backend_per_quant moe_backend monokernel rdna_hybrid_w4a16_prefill_dequant
  sparse_indexer_topk_backend step5_attention_backend
--kv-cache-dtype 1 choice auto bfloat16 float16 fp8 fp8_ds_mla fp8_e4m3 fp8_e5m2 fp8_inc
  fp8_per_token_head int4_per_token_head int8_per_token_head mxfp4_mla nvfp4 nvfp4_4over6
  nvfp4_ds_mla octave_k3v3 octave_k3v3_compact octave_k3v4 turboquant_3bit_nc turboquant_4bit_nc
  turboquant_k3v4_nc turboquant_k8v4 ultraquant_4bit
--lora-split-k-reduction 1 choice atomic kernel
--mamba-prefill-backend 1 text
--masked-token-ids + int?
--max-async-kv-loads-per-step 1 int?
--max-expert-lora-rank 1 int?
--max-num-inflight-kv-loads 1 int?
--max-tokenize-tokens 1 int?
--mm-shm-cache-buffer-name 1 text
--mm-tensor-refs-config 1 text?
--moe-backend 1 text
--pp-microbatch-min-tokens 1 int
--renderer-num-workers 1 int?
--shuffle-safetensors-files| !--no-shuffle-safetensors-files
--sparse-indexer-topk-backend 1 choice aiter auto cooperative deep_select flashinfer flashinfer_gvr2
  per_row persistent torch
--spec-method 1 text?
--speculative-config| -sc 1 json? attention_backend code_revision custom_method
  draft_decode_context_parallel_size draft_enable_eplb draft_lm_head_quantization draft_load_config
  draft_model_config draft_parallel_config draft_sample_method draft_tensor_parallel_size
  dspark_draft_topk enable_adaptive_verification enforce_eager fly_entropy_threshold
  fly_entropy_top_k fly_window_size index_share_for_mtp_iteration kv_cache_dtype max_model_len
  method model moe_backend num_speculative_tokens num_speculative_tokens_per_batch_size
  parallel_drafting prefill_context_kv_only prompt_lookup_max prompt_lookup_min quantization
  rejection_sample_method resolved_draft_num_redundant_experts revision speculator_options subfolder
  suffix_decoding_corpus_tokens suffix_decoding_max_cached_requests suffix_decoding_max_spec_factor
  suffix_decoding_max_tree_depth suffix_decoding_min_token_prob synthetic_acceptance_length
  synthetic_acceptance_rates target_model_config target_parallel_config tensor_parallel_size
  use_local_argmax_reduction xpress_topc
--watermark-config 1 json?
""",
}
