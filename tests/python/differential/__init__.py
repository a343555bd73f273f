"""A seeded differential test: random valid graphs against ONNX Runtime and the reference evaluator.

A graph grows one node at a time. Each node is first run alone, and must agree with a peer on the
very same inputs, so errors do not add up. The whole graph, optimised and threaded, must then agree
with those single results. Where both peers depart from the specification, the rule that makes the
node says so and avoids the case.

For a long run, in tests/python: python -m differential FIRST_SEED LAST_SEED [OPERATOR...]
"""

import conftest  # noqa: F401 (it makes onnxrun importable)
