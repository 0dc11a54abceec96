"""The layers of published models, with random weights and a small vocabulary."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .diffusion import Diffusion

VOCABULARY = 8192
# Compiled, Transformers gives SDPA a dense mask, which slows it. This one gets none.
UNMASKED = "unmasked_sdpa"


class Case(NamedTuple):
    kind: str
    """Transformers' name of the architecture."""
    head: str
    batch: int
    length: int
    settings: dict[str, Any]
    peers: str
    """The stock routes that may be the fastest. The first is the reference for the others."""
    attention: str = "sdpa"
    """What the unmodified model uses."""
    is_padded: bool = False


def _decoder(hidden: int, inner: int, heads: int, key_heads: int, dim: int) -> dict[str, Any]:
    return {
        "hidden_size": hidden,
        "intermediate_size": inner,
        "num_attention_heads": heads,
        "num_key_value_heads": key_heads,
        "head_dim": dim,
        "num_hidden_layers": 2,
    }


_LARGE = {
    "hidden_size": 1024,
    "intermediate_size": 4096,
    "num_attention_heads": 16,
    "num_hidden_layers": 2,
}
_T5 = {"d_model": 1024, "d_ff": 4096, "num_heads": 16, "num_layers": 2, "decoder_start_token_id": 0}
_LLAMA = _decoder(4096, 14336, 32, 8, 128)
_GPT_OSS = _decoder(2880, 2880, 64, 8, 64) | {"num_local_experts": 8}
_PHI3 = _decoder(3072, 8192, 32, 32, 96) | {"pad_token_id": 0}
_DIT = {"layers": 2, "width": 3072, "inner": 12288, "dim": 128}
_SDPA = "none:sdpa inductor:sdpa"
_STOCK_CAUSAL = f"none:sdpa inductor:{UNMASKED}"
_CAUSAL = f"{_STOCK_CAUSAL} liger:sdpa"
_SCORED = "inductor:eager inductor:flex_attention"
CASES = {
    "llama": Case("llama", "CausalLM", 1, 4096, _LLAMA, _CAUSAL),
    "llama-32k": Case("llama", "CausalLM", 1, 32768, _LLAMA, _CAUSAL),
    "qwen3": Case("qwen3", "CausalLM", 1, 4096, _decoder(4096, 12288, 32, 8, 128), _CAUSAL),
    "gpt-oss": Case("gpt_oss", "CausalLM", 2, 2048, _GPT_OSS, _SCORED, "eager"),
    "bert": Case("bert", "MaskedLM", 32, 512, _LARGE, _SDPA, is_padded=True),
    "vit": Case("vit", "ImageClassification", 128, 224, _LARGE, _SDPA),
    "gemma2": Case(
        "gemma2", "CausalLM", 1, 8192, _decoder(3584, 14336, 16, 8, 256), _SCORED, "eager"
    ),
    "t5": Case("t5", "Seq2SeqLM", 32, 512, _T5, "inductor:eager inductor:sdpa", "eager", True),
    "dit": Case("dit", "", 4, 4096, _DIT, _SDPA),
    "phi3": Case("phi3", "CausalLM", 2, 3000, _PHI3, _STOCK_CAUSAL),
    "olmo2": Case("olmo2", "CausalLM", 2, 2048, _decoder(2048, 8192, 16, 16, 128), _STOCK_CAUSAL),
    "qwen2": Case("qwen2", "CausalLM", 1, 8192, _decoder(1536, 8960, 12, 2, 128), _STOCK_CAUSAL),
    "roberta": Case(
        "roberta", "MaskedLM", 48, 384, {"num_hidden_layers": 2}, _SDPA, is_padded=True
    ),
}


def shrink(case: Case) -> Case:
    """The same architecture, small enough for a CPU."""
    wide = {"hidden_size", "intermediate_size", "d_model", "d_ff", "width", "inner"}
    settings = {name: 256 if name in wide else size for name, size in case.settings.items()}
    return case._replace(
        batch=2, length=case.length if case.kind == "vit" else 64, settings=settings
    )


def make(case: Case, attention: str, device: str) -> tuple[torch.nn.Module, dict[str, Tensor]]:
    """The model in bf16 and in training, and its inputs. Both are the same in every process."""
    torch.manual_seed(0)
    if case.kind == "dit":
        with torch.device(device):
            diffusion = Diffusion(**case.settings, attention=attention).bfloat16()
            drawn = diffusion.draw_inputs(case.batch, case.length)
        return diffusion, {name: it.bfloat16() for name, it in drawn.items()}

    import transformers
    from transformers.integrations.sdpa_attention import sdpa_attention_forward

    transformers.AttentionInterface.register(UNMASKED, sdpa_attention_forward)
    settings = case.settings | {"vocab_size": VOCABULARY, "use_cache": False}
    config = transformers.AutoConfig.for_model(case.kind, **settings)
    head = getattr(transformers, f"AutoModelFor{case.head}")
    with torch.device(device):
        model = head.from_config(config, attn_implementation=attention, dtype=torch.bfloat16)
        if case.head == "ImageClassification":
            pixels = torch.randn(case.batch, 3, case.length, case.length, dtype=torch.bfloat16)
            return model.train(), {"pixel_values": pixels, "labels": torch.randint(2, [case.batch])}
        tokens = torch.randint(3, VOCABULARY, (case.batch, case.length))
        inputs = {"input_ids": tokens, "labels": tokens}
        if case.is_padded:
            lengths = torch.randint(case.length // 2, case.length + 1, (case.batch, 1))
            inputs["attention_mask"] = (torch.arange(case.length) < lengths).long()
    return model.train(), inputs
