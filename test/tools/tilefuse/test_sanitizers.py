"""NVIDIA's compute-sanitizer, over a sample of each family of kernels."""

import shutil
import subprocess
from pathlib import Path

import pytest
from test_driver import DOCS, PACKAGE

HEADS = "--shape q=1x2x150x128"
PAGED = "--shape q=1x32x26x128 --shape keys=16x8x16x128 --shape table=4x20"
LATENT = "--shape q=2x128x1x576 --shape cache=6x1x64x576 --shape table=2x3 -i lengths=190,7"
FIVE_MATMULS = "-> !heads attributes {tile.schedule = #tile.schedule<five_matmuls = 1>} {"
WIDE = {"768": "40000"}
# An example, what to replace in it, and the driver's flags.
SAMPLES = {
    "row in a warp": ("layer_norm", {}, "--grad --shape x=203x768"),
    "few rows": ("layer_norm", {}, "--grad --shape x=37x768"),
    "row in a workgroup": ("add_rms_norm", {}, "--grad --shape x=131x4096"),
    "row in a cluster": ("layer_norm", WIDE, "--grad --shape x=3x40000"),
    "odd row": ("layer_norm", {"768": "1023"}, "--grad --shape x=133x1023"),
    "softmax": ("softmax", {}, "--grad --shape logits=3x32000 -i temperature=0.7"),
    "gather": ("embedding_layer_norm", {}, "--grad --shape ids=3x11 --shape words=13x768"),
    "quantise in place": ("serving/add_rms_norm_fp8", {}, "--shape x=3x4096"),
    "append": (
        "serving/norm_rotate_append",
        {},
        "--shape qkv=7x6144 --shape table=1x2 -i lengths=3 -i offsets=0,7 "
        "-i k_scale=0.1 -i v_scale=0.2",
    ),
    "attention": ("causal_attention", {}, "--grad --shape q=1x2x150x128 --shape k=1x1x301x128"),
    "attention of many items": ("causal_attention", {}, "--shape q=1x140x20x128"),
    "small tiles": ("causal_attention", {"128x": "64x"}, "--grad --shape q=1x150x50x64"),
    "five matmuls": ("causal_attention", {"-> !heads {": FIVE_MATMULS}, f"--grad {HEADS}"),
    "attention on sm_80": ("causal_attention", {}, f"--grad {HEADS} --target sm_80"),
    "attention in f32": (
        "causal_attention",
        {"128xbf16": "16xf32"},
        "--grad --shape q=1x1x70x16",
    ),
    "attention off alignment": (
        "causal_attention",
        {"128xbf16": "20xbf16"},
        "--grad --shape q=1x1x70x20",
    ),
    "summaries": ("document_attention", {}, f"--grad {HEADS} --shape ids=1x150"),
    "captured gradient": (
        "bias_attention",
        {},
        "--grad --shape q=1x1x70x64 --shape bias=1x1x70x70",
    ),
    "packed": (
        "serving/packed_attention",
        {},
        "--grad --shape q=1x150x4x128 --shape k=1x150x2x128 -i offsets=2,70,70,71,147",
    ),
    "latent": ("serving/latent_attention", {}, LATENT),
    "paged": (
        "serving/paged_attention",
        {},
        f"{PAGED} -i offsets=0,1,1,5,25 -i lengths=300,0,44,99",
    ),
}


def write_sample(name, folder):
    example, replacements, flags = SAMPLES[name]
    source = (DOCS / f"examples/{example}.mlir").read_text()
    for old, new in replacements.items():
        assert old in source
        source = source.replace(old, new)
    graph = Path(folder) / "graph.mlir"
    graph.write_text(source)
    return [PACKAGE / "bin" / "tilefuse", "run", graph, *flags.split()]


@pytest.mark.long
@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs compute-sanitizer")
@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "initcheck"])
@pytest.mark.parametrize("name", SAMPLES)
def test_is_clean(tmp_path, name, tool):
    command = ["compute-sanitizer", f"--tool={tool}", "--error-exitcode=1", "--print-limit=4"]
    command += [*write_sample(name, tmp_path), "--device", "cuda"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "SUMMARY: 0 " in done.stdout
