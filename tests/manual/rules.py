"""Where each command of the manual runs. The first rule that matches decides."""

import re

LEFT_OUT = {
    "the network": [
        r"^kvsan check [\w-]+/[\w.-]+ ",  # It names a Hugging Face id.
        r"^kvsan needle\b",  # It downloads a model. tests/search/model runs it on one of its own.
    ],
    "a GPU": [r"^scripts/gpu$"],
}

JOBS = {
    # These install packages. .ci/run runs them as they stand.
    "set-up": [r"^scripts/(demo|test)$"],
    # .ci/sglang runs these.
    "sglang": [r"--engine sglang|--sglang-version|sglang serve"],
    # These fetch two releases and take minutes, so only KVSAN_DOCS_RELEASES=1 runs them.
    "releases": [r"^kvsan (review|bisect \S+) \d"],
    # .ci/vllm runs these in a checkout of vLLM, which checkout.py makes.
    "checkout": [r"^kvsan (review|bisect)\b"],
    # .ci/vllm runs these, each with the release that it names installed.
    "vllm": [r"--(engine|diff|kernels) vllm|--vllm-version|--checkout"],
    # This takes CPU minutes, so only KVSAN_DOCS_TOOLS=1 runs it.
    "tools": [r"^scripts/gpu --rehearse"],
}

SMALLER = {
    r"kvsan fuzz(?!.*--cases)": "--cases 10",
    r"kvsan (fuzz|prove|sweep)(?!.*--jobs)": "--jobs 1",
    r"^kvsan cross-check$": "kv-dtype-inferred",
}
"""Words added to a command that would take long, if the page shows no output for it."""


def job(typed):
    """`pages`, one of JOBS, or what the command needs and a test cannot have."""
    for name, patterns in (LEFT_OUT | JOBS).items():
        if any(re.search(pattern, typed) for pattern in patterns):
            return name
    return "pages"


def smaller(typed, is_shown=False):
    if job(typed) == "checkout" and typed.startswith("kvsan review"):
        return f"{typed} --seconds 1 --max-failures 1 --jobs 1"  # What is shown comes out the same.
    if is_shown:
        return typed
    added = [words for pattern, words in SMALLER.items() if re.search(pattern, typed)]
    return " ".join([typed, *added])
