"""Where each command of the manual runs. The first rule that matches decides."""

import re

LEFT_OUT = {
    "the network": [
        r"\bpip install |^git (clone|-C \S+ (fetch|checkout)) ",
        r"^scripts/gpu --fetch\b|^kvsan engines (fetch|remove) ",
        r"^scripts/install-vllm ",  # .ci/vllm runs it, and then the commands that follow it.
        r"^scripts/(setup|demo)$|^source ",  # .ci/run runs them.
        r"^kvsan check '?(vllm serve )?[\w-]+/[\w.-]+ ",  # A Hugging Face id.
        r" needle\b",  # It downloads a model; tests/search/model runs it on one of its own.
    ],
    "a GPU": [r"^scripts/gpu(?! --rehearse)", r"benchmarks/kernels\.py(?! --tiny)"],
    "a quiet machine": [r"benchmarks/speed\.py"],  # Its exit status depends on timings.
    "half an hour": [r"benchmarks/(vllm_\w+|check_deployments)\.py"],
    "a cluster": [r" --cluster "],
}

JOBS = {
    # .ci/vllm runs these.
    "vllm": [
        r"\.venv-vllm/|vllm-pr\b|vllm_faults\.py",
        r"--(engine|diff|kernels) vllm|--vllm-version",
    ],
    # Benchmarks and test runs. They take three CPU minutes, so only KVSAN_DOCS_TOOLS=1 runs them.
    "tools": [r"\bpytest ", r"scripts/(test|gpu)\b", r"^python benchmarks/", "^kvsan cross-check$"],
}

SMALLER = {
    r"kvsan fuzz(?!.*--cases)": "--cases 10 --jobs 1",
    r"\bpytest |scripts/test\b": "--collect-only -q",  # Or the suite would run itself.
    r"^kvsan cross-check( --kernels vllm)?$": "kv-dtype-inferred",
    r"benchmarks/agreement\.py": "--cases 1 --jobs 1",
    r"benchmarks/mutations\.py$": "window-moves-early",
}
"""Words added to a command that would take minutes, if the page shows no output for it."""


def job(typed):
    """`pages`, one of JOBS, or what the command needs and a test cannot have."""
    for name, patterns in (LEFT_OUT | JOBS).items():
        if any(re.search(pattern, typed) for pattern in patterns):
            return name
    return "pages"


def smaller(typed):
    added = [words for pattern, words in SMALLER.items() if re.search(pattern, typed)]
    return " ".join([typed, *added])
