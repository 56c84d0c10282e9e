"""A Hugging Face tokenizer and sentence encoder as text features.

    pip install transformers
    python examples/huggingface_text.py

The first run downloads the model, about 90 MB.
"""

import tempfile
from pathlib import Path

import torch
from transformers import AutoModel, AutoTokenizer

import pdp

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
FIRST_ID = 3  # After padding, missing and unknown.

TICKETS = [
    {"message": "My card has not arrived yet", "topic": "delivery"},
    {"message": "How long does shipping take?", "topic": "delivery"},
    {"message": "I was charged twice for one purchase", "topic": "billing"},
    {"message": "There is a fee I don't recognise", "topic": "billing"},
    {"message": "I forgot my password", "topic": "login"},
    {"message": "The app won't let me sign in", "topic": "login"},
]
QUESTIONS = ["Still waiting for the parcel", "Why did you take extra money?", "Locked out"]


def main() -> None:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    network = AutoModel.from_pretrained(MODEL).eval()

    def encode(texts: list[str]) -> torch.Tensor:
        inputs = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
        states = network(**inputs).last_hidden_state * inputs["attention_mask"][..., None]
        return torch.nn.functional.normalize(states.sum(1))

    # A saved file holds these names, so a process that loads it registers them first too.
    pdp.TextFeature.register("minilm-pieces", tokenizer.tokenize)
    pdp.TextFeature.register("minilm-sentences", encode)

    pieces = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    features = {
        "pieces": pdp.TextFeature(column="message", tokenizer="minilm-pieces", vocabulary=pieces),
        "meaning": pdp.TextFeature(column="message", encoder="minilm-sentences"),
    }
    pre = pdp.Preprocessor(features, label="topic").fit(TICKETS)
    with tempfile.TemporaryDirectory() as folder:
        pre.save(Path(folder) / "tickets.pdp")
        pre = pdp.load(Path(folder) / "tickets.pdp")
    print(pre.schema)

    # Given the model's vocabulary, the ids are the model's own plus FIRST_ID.
    known, new = pre(TICKETS), pre({"message": QUESTIONS})
    own_ids = tokenizer(QUESTIONS, add_special_tokens=False)["input_ids"]
    assert new["pieces"].with_values(new["pieces"].values() - FIRST_ID).tolist() == own_ids

    nearest = (new["meaning"] @ known["meaning"].T).argmax(1)
    found = pre.inverse_transform({"topic": known.labels[nearest], "pieces": new["pieces"]})
    for tokens, topic in zip(found["pieces"], found["topic"], strict=True):
        print(f"{topic:<10}{' '.join(tokens)}")


if __name__ == "__main__":
    main()
