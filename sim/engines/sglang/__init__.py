"""Drive SGLang: `plan` says what it is asked for, and `cpu` runs its scheduler."""
