"""A drafter runs, and its guesses are replaced by those that the scenario accepts or rejects.

Only the V1 runner's n-gram drafter follows `propose`, and the others always fill `k` drafts. Under
the V1 runner, what EAGLE's head reads is judged only if a group has `drafter = true`, since that
runner leaves gaps there on purpose.

This package stands in for the models of dflash and draft_model, each with one layer of full
attention. They need the V2 runner, and cannot be checked with MLA, `prompt_embeds`, or a drafter
group that is not full attention. What they read past `max_model_len` is not judged. DFlash's
context must have the target's states and positions, or it is a wrong input.
"""
