"""DeepSpeed's layer for inference, as of version 0.6.5, with the settings of later ones."""

import functools
import operator
import weakref
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter
from torch.nn.functional import linear

from ..._errors import ArgumentError
from ...graph.modes import is_eager
from ...nn._layer import activate_and_project, check_heads, check_input, describe_mask
from ...nn._layer_graphs import continuation_function
from ...ops.norm_graph import Recipe
from ...ops.norms import normalize
from ...ops.rotary import rotation_function
from ._config import Config, is_exporting, is_recorded, refuse_ignored, without_autocast
from ._past import check_past, extend

# Values of DeepSpeed's `NormType` and `ActivationFuncType`.
_LAYER_NORM = 1
_ACTIVATIONS = {1: "gelu_tanh", 2: "relu"}

_NORM, _ADD = Recipe("layer_norm"), Recipe("add")
_NORM_AND_SUM = Recipe("layer_norm", returns_sum=True)


@dataclass(eq=False)
class DeepSpeedInferenceConfig(Config):
    """`dtype` and what follows it are from later versions. `dtype` overrides `fp16`.

    A layer honours `local_attention`, `rotary_dim`, `rope_theta`, `mlp_after_attn`, `mp_size`,
    `use_mup`, `scale_attn_by_inverse_layer_idx` and `return_single_tuple`, among others. But:

    - `rotate_half` needs `rotate_every_two=False`.
    - `mlp_act_func_type` must be GELU or ReLU, `norm_type` LayerNorm, and `num_kv` equal `heads`.
    - `q_int8`, `enable_qkv_quantization`, `bigscience_bloom`, `set_empty_params` and
      `transposed_mode` raise an error.
    - `max_out_tokens`, `min_out_tokens`, `use_triton`, `triton_autotune`, `stochastic_mode` and
      `invert_mask` are not needed. The cache grows by itself.
    """

    _stored_names = ("layer_id", "epsilon", "specialized_mode")

    hidden_size: int = -1
    intermediate_size: int = -1
    heads: int = -1
    num_hidden_layers: int = -1
    layer_norm_eps: float = 1e-12
    local_rank: int = -1
    mp_size: int = 1
    fp16: bool = False
    q_int8: bool = False
    pre_layer_norm: bool = True
    stochastic_mode: bool = False
    scale_attention: bool = True
    triangular_masking: bool = True
    local_attention: bool = False
    window_size: int = 256
    rotary_dim: int = -1
    rotate_half: bool = False
    rotate_every_two: bool = True
    return_tuple: bool = True
    mlp_after_attn: bool = True
    training_mp_size: int = 1
    dtype: torch.dtype | None = None
    _: KW_ONLY
    mlp_act_func_type: int = 1
    rope_theta: float = 10000
    use_mup: bool = False
    scale_attn_by_inverse_layer_idx: bool = False
    return_single_tuple: bool = False
    # A layer refuses other values of these.
    norm_type: int = _LAYER_NORM
    num_kv: int = -1
    bigscience_bloom: bool = False
    set_empty_params: bool = False
    transposed_mode: bool = False
    enable_qkv_quantization: bool = False
    # These size DeepSpeed's buffers, choose its kernels, or concern only BLOOM.
    max_out_tokens: int = 1024
    min_out_tokens: int = 1
    use_triton: bool = False
    triton_autotune: bool = False
    invert_mask: bool = True

    # DeepSpeed stores the argument under this name, in its JSON files too.
    @property
    def epsilon(self) -> float:
        return float(vars(self).get("epsilon", self.layer_norm_eps))

    @epsilon.setter
    def epsilon(self, value: float) -> None:
        vars(self)["epsilon"] = value


def _check_config(config: DeepSpeedInferenceConfig, group: Any) -> None:
    check_heads("DeepSpeedInferenceConfig", config.hidden_size, config.heads)
    ranks = 1 if group is None else torch.distributed.get_world_size(group)
    dimension = config.hidden_size // config.heads
    modes = "bigscience_bloom", "set_empty_params", "transposed_mode", "enable_qkv_quantization"
    for is_wrong, message in [
        *[(getattr(config, mode), f"{mode} is not supported") for mode in modes],
        (config.norm_type != _LAYER_NORM, "norm_type must be LayerNorm"),
        (config.mlp_act_func_type not in _ACTIVATIONS, "mlp_act_func_type must be GELU or ReLU"),
        (config.num_kv > 0 and config.num_kv != config.heads, "num_kv must equal heads"),
        (config.q_int8 or config.dtype == torch.int8, "int8 weights are not supported"),
        (config.mp_size != ranks, f"mp_size is {config.mp_size}, but mp_group has {ranks} ranks"),
        (
            config.heads % ranks or config.intermediate_size % ranks,
            "heads and intermediate_size must be multiples of mp_size",
        ),
        (
            config.rotary_dim > 0 and (config.rotary_dim % 2 or config.rotary_dim > dimension),
            f"rotary_dim must be even and at most {dimension}",
        ),
        (
            config.rotary_dim > 0 and config.rotate_half and config.rotate_every_two,
            "rotate_half needs rotate_every_two=False",
        ),
        (config.rope_theta <= 0, "rope_theta must be positive"),
        (config.local_attention and config.window_size < 1, "window_size must be positive"),
    ]:
        if is_wrong:
            raise ArgumentError(f"DeepSpeedInferenceConfig: {message}")


@functools.lru_cache(maxsize=8)
def _make_tables(
    length: int, width: int, base: float, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Cosines and sines for each position."""
    exponents = torch.arange(0, width, 2, dtype=torch.float64, device=device) / -width
    angles = torch.arange(length, device=device)[:, None] * base**exponents
    return angles.cos().float(), angles.sin().float()


_layers: "weakref.WeakSet[DeepSpeedTransformerInference]" = weakref.WeakSet()


class DeepSpeedTransformerInference(torch.nn.Module):
    """Matrices are [inputs, outputs], and GELU has its tanh form. It records no gradients.

    With `mp_size` ranks, each holds its share of the heads and of the MLP's width. Without
    `layer_past`, a single token continues the previous call, and more tokens start a sequence.
    """

    layer_id = 0
    attention: Any
    mlp: Any
    layer_past: tuple[Tensor, Tensor] | None = None

    def __init__(
        self,
        config: DeepSpeedInferenceConfig,
        mp_group: Any = None,
        quantize_scales: object = None,
        quantize_groups: int = 1,
        merge_count: int = 1,
        mlp_extra_grouping: bool = False,
        qkv_merging: bool = False,
    ) -> None:
        """The last five arguments describe int8 weights, and so have no effect."""
        super().__init__()
        _check_config(config, mp_group)
        self.config = config
        self.mp_group = mp_group
        config.layer_id = DeepSpeedTransformerInference.layer_id
        DeepSpeedTransformerInference.layer_id += 1
        _layers.add(self)
        self._scale = (config.hidden_size // config.heads) ** (-1 if config.use_mup else -0.5)
        if config.scale_attn_by_inverse_layer_idx:
            self._scale /= config.layer_id + 1

        hidden = config.hidden_size
        share, inner = hidden // config.mp_size, config.intermediate_size // config.mp_size
        self.attention, self.mlp = torch.nn.Module(), torch.nn.Module()
        dtype = config.dtype or (torch.float16 if config.fp16 else torch.float32)
        for owner, stem, shape in [
            (self.attention, "attn_qkv", (hidden, 3 * share)),
            (self.attention, "attn_o", (share, hidden)),
            (self.mlp, "attn_n", (hidden,)),
            (self.mlp, "inter_", (hidden, inner)),
            (self.mlp, "output_", (inner, hidden)),
            (self, "norm_", (hidden,)),
        ]:
            weight = torch.full(shape, len(shape) == 1, dtype=dtype)
            setattr(owner, f"{stem}w", Parameter(weight))
            setattr(owner, f"{stem}b", Parameter(torch.zeros(shape[-1], dtype=dtype)))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        _layers.add(self)

    @classmethod
    def reset_cache(cls) -> None:
        """Makes the next call of every layer start a sequence, and frees their caches."""
        for layer in _layers:
            layer.layer_past = None

    def _rotate(self, packed: Tensor, start: int) -> Tensor:
        """Takes and gives the heads of the query and the key."""
        config = self.config
        if config.rotary_dim <= 0 or not (config.rotate_every_two or config.rotate_half):
            return packed
        _, length, _, dimension = packed.shape
        kind = config.rotary_dim, config.rope_theta, packed.device
        # A recording has no values to keep, and a CUDA graph would outlive the tables it read.
        if not is_eager() or (packed.is_cuda and torch.cuda.is_current_stream_capturing()):
            tables = _make_tables.__wrapped__(start + length, *kind)
        else:
            tables = _make_tables(1 << (start + length).bit_length(), *kind)
        sizes = operator.index(dimension), operator.index(config.rotary_dim) // 2
        rotate = rotation_function(
            *sizes, packed.dtype, torch.float32, bool(config.rotate_every_two)
        )
        rotated: Tensor = rotate(packed, *(table[start : start + length] for table in tables))
        return rotated

    def _attend(
        self, qkv: Tensor, mask: Tensor | None, past: Sequence[Tensor] | None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        config = self.config
        heads = operator.index(config.heads // config.mp_size)
        dimension = operator.index(config.hidden_size // config.heads)
        batch, length, _ = qkv.shape
        value = qkv[:, :, 2 * heads * dimension :]
        cached = 0 if past is None else check_past(past, value)
        rotated = self._rotate(qkv.unflatten(2, (-1, dimension))[:, :, : 2 * heads], cached)
        query, key = rotated[:, :, :heads], rotated[:, :, heads:].flatten(2)
        if past is not None:
            key, value = extend(past[0], key), extend(past[1], value)

        if mask is not None:
            mask = mask[:, None, None] if mask.ndim == 2 else mask
            mask = mask if mask.is_floating_point() else mask.bool()
        masks, mask_type, varies = describe_mask(mask, (batch, heads, length, cached + length))
        causal, is_local = bool(config.triangular_masking), bool(config.local_attention)
        attend = continuation_function(
            heads, dimension, qkv.dtype, causal, is_local, mask_type, varies
        )
        context = attend(
            query,
            *(tensor.unflatten(2, (heads, dimension)) for tensor in (key, value)),
            self._scale if config.scale_attention else 1.0,
            config.window_size,
            *masks,
        )
        return context.flatten(2), (key, value)

    def _sum_ranks(self, part: Tensor) -> Tensor:
        if self.config.mp_size > 1:
            torch.distributed.all_reduce(part, group=self.mp_group)
        return part

    def _run(
        self, input: Tensor, mask: Tensor | None, past: Sequence[Tensor] | None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        config, attention, mlp = self.config, self.attention, self.mlp

        def norm(
            recipe: Recipe, x: Tensor, weights: Any, residual: Any = None, bias: Any = None
        ) -> Any:
            row, (gain, shift) = (config.hidden_size,), weights
            return normalize(recipe, x, row, gain, shift, config.epsilon, residual, None, bias)

        outer, middle, neither = (
            (self.norm_w, self.norm_b),
            (mlp.attn_nw, mlp.attn_nb),
            (None, None),
        )
        x = norm(_NORM, input, outer) if config.pre_layer_norm else input
        context, present = self._attend(
            linear(x, attention.attn_qkvw.T, attention.attn_qkvb), mask, past
        )
        attended = self._sum_ranks(context @ attention.attn_ow)
        if mlp.attn_nw is None or not config.mlp_after_attn:
            # The MLP runs beside attention. In GPT-J it also shares the norm.
            residual = norm(_ADD, attended, neither, input, attention.attn_ob)
            x = x if mlp.attn_nw is None else norm(_NORM, input, middle)
        elif config.pre_layer_norm:
            x, residual = norm(_NORM_AND_SUM, attended, middle, input, attention.attn_ob)
        else:
            x = residual = norm(_NORM, attended, middle, input, attention.attn_ob)

        activation = _ACTIVATIONS[config.mlp_act_func_type]
        if mlp.attn_nw is None and activation != "gelu_tanh":
            raise ArgumentError("without attn_nw, DeepSpeed's layer has only GELU")
        x = activate_and_project(
            x.flatten(0, 1) @ mlp.inter_w, mlp.inter_b, mlp.output_w.T, activation
        )
        recipe, last = (_ADD, neither) if config.pre_layer_norm else (_NORM, outer)
        return norm(
            recipe, self._sum_ranks(x).view(input.shape), last, residual, mlp.output_b
        ), present

    def forward(
        self,
        input: Tensor | tuple[Tensor, Any],
        input_mask: Tensor | None = None,
        attention_mask: Tensor | None = None,
        head_mask: Tensor | None = None,
        layer_past: Sequence[Tensor] | None = None,
        get_key_value: bool = False,
        get_present: bool = False,
        encoder_output: Tensor | None = None,
        enc_dec_attn_mask: Tensor | None = None,
        encoder_hidden_states: Tensor | None = None,
        encoder_attention_mask: Tensor | None = None,
        use_cache: bool = False,
        output_attentions: bool = False,
    ) -> Any:
        """Gives `(output, (key, value))` if asked for the present, else as `return_tuple` says.

        A mask covers the past tokens too. It is [batch, tokens], or broadcasts to [batch, heads,
        queries, tokens]. Floats are added to the scores, and otherwise 1 keeps a key.

        The present's key and value are each [batch, tokens, hidden]. No later call changes them,
        and continuing the newest present usually copies only the new tokens.
        """
        refuse_ignored(
            head_mask=head_mask,
            encoder_output=encoder_output,
            enc_dec_attn_mask=enc_dec_attn_mask,
            encoder_hidden_states=encoder_hidden_states,
            encoder_attention_mask=encoder_attention_mask,
            output_attentions=output_attentions,
        )
        x, passed_on = input if isinstance(input, tuple) else (input, None)
        check_input(x, self.config.hidden_size)
        mask = input_mask if attention_mask is None else attention_mask
        if layer_past is None and x.shape[1] == 1 and self.layer_past is not None:
            layer_past = self.layer_past
            if is_recorded(x.device):
                raise ArgumentError("a recorded graph cannot advance the cache; pass layer_past")
            if layer_past[0].shape[0] != x.shape[0]:
                raise ArgumentError(
                    f"a single token continues the last call, but that had a batch of "
                    f"{len(layer_past[0])} and this has {len(x)}; call reset_cache() first"
                )
        with torch.no_grad(), without_autocast(x):
            output, present = self._run(x.to(self.attention.attn_qkvw.dtype), mask, layer_past)
        if not is_exporting():
            self.layer_past = present
        output = output.to(x.dtype)
        wants_present = get_present or get_key_value or use_cache
        result = (output, present) if wants_present else output
        if self.config.return_single_tuple:
            return (result,)
        return (output, passed_on) if self.config.return_tuple and not wants_present else result
