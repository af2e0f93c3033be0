"""Tables of texts, tiny models that take pairs and chats, and plain transformers on whole texts."""

import json
import random
from pathlib import Path

import numpy as np
import pandas as pd
import transformers
from tokenizers import processors

import encoders
from transformer_support import TINY, Plain, tiny_model, tiny_tokenizer

WINDOW = 120
AWKWARD = [
    "the dog",
    "line one\nline  two\r\n\tend  ",
    "  我们是学生。",
    "a 😀, naïve\u200b dog\n",
    "the dog",
    "x",
]
TEMPLATE = (
    "<s>{% for m in messages %}{{ m.role }}:{{ m.content | trim }}</s>\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)
POOL = {
    "first": lambda x: x[0],
    "last": lambda x: x[-1],
    "mean": lambda x: x.mean(axis=0),
    "max": lambda x: x.max(axis=0),
}


def save_reader(folder, kind, chat_template=None):
    """bert has token types. With a chat template, gpt2 begins each text with <s>, as Llama does."""
    tokenizer, settings = tiny_tokenizer(TINY[kind][0]), dict(TINY[kind][1])
    backend, special = tokenizer.backend_tokenizer, tokenizer.special_tokens_map
    frames = {"bert": ("[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1")}
    frames |= {"t5": ("$A </s>", "$A </s> $B </s>"), "gpt2": ("$A", "$A $B")}
    single, pair = ("<s> $A", "<s> $A $B") if chat_template else frames[kind]
    known = [(token, backend.token_to_id(token)) for token in special.values()]
    backend.post_processor = processors.TemplateProcessing(single, pair, known)
    inputs = ["input_ids", *["token_type_ids"] * (kind == "bert"), "attention_mask"]
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, model_input_names=inputs, model_max_length=WINDOW, **special
    )
    tokenizer.chat_template = chat_template
    settings |= {name: WINDOW for name in settings if "positions" in name or "position_" in name}
    tiny_model(kind, tokenizer, **settings).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return Path(folder)


class PlainTexts(Plain):
    def of(self, *texts, **options):
        """Each layer's (tokens, width), for one text or pair alone."""
        encoded = dict(self.tokenizer(*texts, **options))
        return self.states(encoded.pop("input_ids"), **encoded)

    def of_chat(self, messages, **options):
        return self.states(self.tokenizer.apply_chat_template(messages, **options)["input_ids"])

    def tokens_within(self, text, start, end):
        offsets = np.array(self.tokenizer(text, return_offsets_mapping=True)["offset_mapping"])
        return (offsets[:, 0] < end) & (offsets[:, 1] > start)


def pooled(by_text, pooling=None):
    """By layer. Without a pooling, every token is a row."""
    layers = zip(*by_text, strict=True)
    if pooling is None:
        return [np.concatenate(layer) for layer in layers]
    return [np.stack([POOL[pooling](states) for states in layer]) for layer in layers]


def exact(model, corpus, store="store", **settings):
    return encoders.build(store, model, corpus, dtype="float32", **settings)


def jsonl(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return name


def statements(count=90, seed=0):
    """The last word decides the label, and the animal is a span."""
    draw, rows = random.Random(seed), []
    for number in range(count):
        animal, label = draw.choice(["dog", "cat", "owl"]), draw.randrange(2)
        text = f"{number + 100 * seed}: the {animal} is {['wet?', 'dry!'][label]}"
        rows.append({"statement": text, "label": label, "animal": animal, "score": number / 8})
    return pd.DataFrame(rows)
