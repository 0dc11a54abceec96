"""Greedy generation with a Llama-style Transformers model, through paged caches.

The prompts are packed for one prefill without padding. Each later step adds one token to each.

    python docs/examples/python/generate.py "The capital of France is" "Once upon a time"
"""

import argparse
import itertools

import tilefuse
import torch
from transformers import AttentionInterface, AutoModelForCausalLM, AutoTokenizer


def paged_attention(module, query, key, value, mask, *, scaling, caches, offsets, **unused):
    output = tilefuse.attention(
        query,
        key,
        value,
        mask_mod=lambda b, h, q, k: k <= q,
        scale=scaling,
        enable_gqa=True,
        query_offsets=offsets,
        key_offsets=offsets,
        cache=caches[module.layer_idx],
    )
    return output.transpose(1, 2), None


AttentionInterface.register("tilefuse_cache", paged_attention)


@torch.no_grad()
def generate(model, prompts, steps, page_size=16):
    """Continues each list of tokens, and gives the new ones as [prompts, steps]."""
    config, device = model.config, model.device
    model.set_attn_implementation("tilefuse_cache")
    sizes = (
        len(prompts),
        config.num_key_value_heads,
        max(map(len, prompts)) + steps,
        config.head_dim,
    )
    caches = [
        tilefuse.KVCache(*sizes, page_size=page_size, dtype=model.dtype, device=device)
        for _ in range(config.num_hidden_layers)
    ]

    def run(tokens, offsets=None):
        positions = caches[0].positions(tokens.shape[1], offsets=offsets)
        options = {"use_cache": False, "caches": caches, "offsets": offsets}
        return model(tokens, position_ids=positions, **options).logits

    packed = torch.tensor([list(itertools.chain(*prompts))], device=device)
    ends = itertools.accumulate(map(len, prompts))
    offsets = torch.tensor([0, *ends], dtype=torch.int32, device=device)
    new = [run(packed, offsets)[0, offsets[1:] - 1].argmax(-1, keepdim=True)]
    while len(new) < steps:
        new.append(run(new[-1]).argmax(-1))
    caches[0].check()
    return torch.cat(new, 1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prompts", nargs="+")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--steps", type=int, default=24)
    arguments = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    tokens = generate(model, tokenizer(arguments.prompts).input_ids, arguments.steps)
    for prompt, text in zip(arguments.prompts, tokenizer.batch_decode(tokens), strict=True):
        print(prompt + text)
