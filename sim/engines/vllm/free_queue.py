"""Walk vLLM's free queue. Its own listing would never end on a list that is bent into a loop."""

from typing import Any


def free_blocks(queue: Any, num_blocks: int) -> list[int]:
    return walk(queue.fake_free_list_head, "next_free_block", num_blocks + 1)


def walk(block: Any, link: str, most: int) -> list[int]:
    """List the blocks that follow a link from one end of the free queue. Its ends have no ids."""
    blocks: list[int] = []
    while len(blocks) < most and (block := getattr(block, link)) and block.block_id >= 0:
        blocks.append(block.block_id)
    return blocks
