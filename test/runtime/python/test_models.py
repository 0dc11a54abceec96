"""Published models, with tilefuse's norms and attention, against themselves unchanged."""

import pytest
import tilefuse
import torch
from tilefuse.compat.transformers import register

transformers = pytest.importorskip("transformers")
pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]

TEXTS = ["The capital of France is", "A compiler reads a program, checks it, and then writes"]
# The name, the task, and the number of norms.
MODELS = [
    ("google-bert/bert-base-uncased", "AutoModelForMaskedLM", 26),
    ("openai-community/gpt2", "AutoModelForCausalLM", 25),
    ("HuggingFaceTB/SmolLM2-135M-Instruct", "AutoModelForCausalLM", 61),
]


def train_step(model, batch):
    """The logits of the real tokens, the loss, and all gradients as one vector."""
    keep = batch["attention_mask"].bool()
    # No label may be predicted from a padding token, whose output is arbitrary.
    labels = batch["input_ids"].where(keep & keep.roll(1, 1), -100)
    output = model(**batch, labels=labels)
    gradients = torch.autograd.grad(output.loss, list(model.parameters()))
    return (
        output.logits[keep].detach(),
        output.loss.detach(),
        torch.cat([it.flatten() for it in gradients]),
    )


def relative_error(actual, expected):
    return ((actual.float() - expected).norm() / expected.norm()).item()


@pytest.mark.parametrize(("name", "task", "norm_count"), MODELS)
def test_logits_loss_gradients_and_text(device, name, task, norm_count):
    generates = "Causal" in task
    side = "left" if generates else "right"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side=side)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    batch = tokenizer(TEXTS, padding=True, return_tensors="pt").to(device)
    assert not batch["attention_mask"].all()

    register()
    plain, ours = (
        getattr(transformers, task)
        .from_pretrained(name, dtype=torch.float32, attn_implementation=attention)
        .to(device)
        for attention in ("eager", "tilefuse")
    )
    report = tilefuse.patch(ours)
    assert (len(report.swapped), report.skipped) == (norm_count, {})

    before = tilefuse.stats()["launches"]
    actual, expected = train_step(ours, batch), train_step(plain, batch)
    layers = plain.config.num_hidden_layers
    assert tilefuse.stats()["launches"] - before >= 2 * (norm_count + layers)
    for got, wanted in zip(actual, expected, strict=True):
        assert relative_error(got, wanted) < 1e-4

    if generates:
        options = {"max_new_tokens": 12, "do_sample": False, "pad_token_id": tokenizer.pad_token_id}
        texts = [tokenizer.batch_decode(it.generate(**batch, **options)) for it in (ours, plain)]
        assert texts[0] == texts[1]

    # In bf16, the measure is how far the unchanged model is from itself in f32.
    actual, baseline = (train_step(model.bfloat16(), batch) for model in (ours, plain))
    for index in (0, 2):
        errors = [relative_error(side[index], expected[index]) for side in (actual, baseline)]
        assert errors[0] < 2 * errors[1]
