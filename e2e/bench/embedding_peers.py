"""ONNX Runtime and sentence-transformers, in this process, each computing in 32-bit floats on every core."""

import os
import tempfile
from collections.abc import Callable
from typing import Any

# The linter's environment does not have these.
import huggingface_hub  # type: ignore[import-not-found]
import numpy  # type: ignore[import-not-found]
import onnxruntime  # type: ignore[import-not-found]
import torch  # type: ignore[import-not-found]
from onnxruntime.transformers import optimizer  # type: ignore[import-not-found]
from sentence_transformers import SentenceTransformer  # type: ignore[import-not-found]

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
# The same weights, as Optimum exports them.
ONNX_EXPORT = ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
THREADS = len(os.sched_getaffinity(0))

# Takes texts and a batch size. It sorts them by length, so that a batch has little padding.
Peer = Callable[[list[str], int], Any]


def peers() -> dict[str, Peer]:
    torch.set_num_threads(THREADS)
    model = SentenceTransformer(MODEL, device="cpu")
    exported = huggingface_hub.hf_hub_download(*ONNX_EXPORT)
    # Its own optimiser fuses attention, which a session alone does not.
    with tempfile.NamedTemporaryFile(suffix=".onnx") as fused:
        optimizer.optimize_model(exported, "bert").save_model_to_file(fused.name)
        return {
            "sentence-transformers": lambda texts, batch_size: model.encode(texts, batch_size=batch_size),
            "ONNX Runtime": onnx_runtime(fused.name, model),
        }


def onnx_runtime(file: str, model: Any) -> Peer:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])

    def encode(texts: list[str], batch_size: int) -> Any:
        tokens = model.tokenizer(texts, truncation=True, max_length=model.max_seq_length)["input_ids"]
        order = sorted(range(len(texts)), key=lambda index: len(tokens[index]))
        embeddings = numpy.zeros((len(texts), model.get_embedding_dimension()), numpy.float32)
        for start in range(0, len(order), batch_size):
            batch = order[start : start + batch_size]
            ids = numpy.zeros((len(batch), len(tokens[batch[-1]])), numpy.int64)
            for row, index in enumerate(batch):
                ids[row, : len(tokens[index])] = tokens[index]
            # Padding has the id 0.
            mask = (ids > 0).astype(numpy.int64)
            states = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})[0]
            sums = (mask[:, None, :].astype(numpy.float32) @ states)[:, 0]
            embeddings[batch] = sums / numpy.linalg.norm(sums, axis=1, keepdims=True)
        return embeddings

    return encode
