"""Runs a sentence encoder on seeded tokens, and prints a sum of its output."""

# The linters' environment lacks both packages.
# mypy: disable-error-code="import-not-found, import-untyped"

from pathlib import Path

import numpy
import onnxruntime

session = onnxruntime.InferenceSession(Path(__file__).parent / "model.onnx")
random, total = numpy.random.default_rng(1), 0.0
for _ in range(50):
    tokens = random.integers(1000, 30_000, (4, 128))
    inputs = {
        "input_ids": tokens,
        "attention_mask": numpy.ones_like(tokens),
        "token_type_ids": numpy.zeros_like(tokens),
    }
    total += float(numpy.abs(session.run(None, inputs)[0]).mean())
print(f"{total:.3f}")
