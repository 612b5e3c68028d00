"""The plain, slow truth against which kvsan's kernels and its fast sanitizer are tested."""
