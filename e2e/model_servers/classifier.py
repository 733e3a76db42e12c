"""A Hugging Face classifier behind the `/predict` of text-embeddings-inference. Usage: classifier.py MODEL_FOLDER PORT

It is as strict as that API: a flat list is one pair of texts and not a batch, a batch has at most 32 inputs, and a text
that is too long for the model is refused unless `truncate` is set.
"""

import sys
from typing import Any

import torch
from flask import Flask, request
from transformers import AutoModelForSequenceClassification, AutoTokenizer

MAX_BATCH = 32
MAX_PAYLOAD_BYTES = 2_000_000


def is_sequence(value: object) -> bool:
    """One text, or a pair."""
    return isinstance(value, list) and len(value) in (1, 2) and all(isinstance(text, str) for text in value)


def refusal(status: int, message: str) -> tuple[Any, int]:
    return {"error": message, "error_type": "Validation"}, status


def main(folder: str, port: str) -> None:
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForSequenceClassification.from_pretrained(folder)

    def predict() -> tuple[Any, int]:
        asked = request.get_json()
        inputs = [asked["inputs"]] if isinstance(asked.get("inputs"), str) else asked.get("inputs")
        is_single = is_sequence(inputs)
        batch = [inputs] if is_single else inputs
        if not isinstance(batch, list) or not batch or not all(map(is_sequence, batch)):
            return refusal(422, "inputs must be a string, a pair of strings, or a batch of lists of one or two")
        if len(batch) > MAX_BATCH:
            return refusal(413, f"batch size {len(batch)} > maximum allowed batch size {MAX_BATCH}")
        answers = []
        for sequence in batch:
            if not any(sequence):
                return refusal(413, "inputs cannot be empty")
            tokens = tokenizer(*sequence, truncation=asked.get("truncate", False), return_tensors="pt")
            if tokens["input_ids"].shape[1] > model.config.max_position_embeddings:
                return refusal(413, "inputs has too many tokens")
            with torch.inference_mode():
                logits = model(tokens["input_ids"]).logits[0]
            scores = (logits if asked.get("raw_scores") else logits.softmax(0)).tolist()
            ranked = sorted(enumerate(scores), key=lambda item: -item[1])
            answers.append([{"label": model.config.id2label[at], "score": score} for at, score in ranked])
        return answers[0] if is_single else answers, 200

    app = Flask(__name__)
    app.config["MAX_CONTENT_LENGTH"] = MAX_PAYLOAD_BYTES
    app.add_url_rule("/predict", view_func=predict, methods=["POST"])
    app.run("127.0.0.1", int(port), threaded=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
