"""Tiny transformers with real tokenizers, and the plain computation that a build must match."""

import string

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

SIZES = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2}
WIDE = SIZES | {"intermediate_size": 24}
POSITIONS = 40

_WORDS = ["the", "dog", "bank", "light", "walk", "de", "el", "del", "我们"]
_LETTERS = [*string.ascii_letters, *string.digits, *string.punctuation, *"我们是的é"]


def tiny_tokenizer(kind):
    """wordpiece is like BERT's, bytes like GPT-2's and unigram like T5's."""
    if kind == "wordpiece":
        special = {f"{n}_token": f"[{n.upper()}]" for n in ("pad", "unk", "cls", "sep", "mask")}
        pieces = [*special.values(), *_WORDS, *_LETTERS, *(f"##{c}" for c in _LETTERS)]
        backend = Tokenizer(models.WordPiece(_numbered(pieces), unk_token="[UNK]"))
        backend.normalizer = normalizers.BertNormalizer(lowercase=False)
        backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        frame = "[CLS] $A [SEP]"
    elif kind == "bytes":
        special = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>"}
        merges = [("Ġ", "t"), ("h", "e"), ("Ġt", "he"), ("Ġ", "d"), ("o", "g"), (".", ")")]
        alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
        pieces = [*special.values(), *alphabet, *map("".join, merges)]
        backend = Tokenizer(models.BPE(_numbered(pieces), merges))
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        frame = "$A"
    else:
        special = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
        pieces = [*special.values(), "▁", *(f"▁{word}" for word in _WORDS), *_LETTERS, "们是"]
        backend = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], unk_id=2))
        backend.normalizer = normalizers.Sequence([normalizers.Nmt(), normalizers.NFKC()])
        splitting = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
        backend.pre_tokenizer = pre_tokenizers.Sequence(splitting)
        frame = "$A </s>"
    known = [(token, pieces.index(token)) for token in special.values()]
    backend.post_processor = processors.TemplateProcessing(single=frame, special_tokens=known)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **special)


def _numbered(pieces):
    return {piece: number for number, piece in enumerate(pieces)}


TINY = {
    "bert": ("wordpiece", WIDE | {"max_position_embeddings": POSITIONS}),
    "gpt2": ("bytes", SIZES | {"n_positions": POSITIONS, "bos_token_id": 0, "eos_token_id": 2}),
    "t5": ("unigram", SIZES | {"d_kv": 8, "d_ff": 24}),
}


def tiny_model(kind, tokenizer, auto=transformers.AutoModel, seed=0, **settings):
    config = transformers.AutoConfig.for_model(kind, vocab_size=len(tokenizer), **settings)
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        model = auto.from_config(config)
        # Far from their start, so that context, position and each norm change the values.
        for parameter in model.parameters():
            parameter.data += 0.2 * torch.randn_like(parameter)
    return model.eval()


def save_tiny(folder, kind="bert", **changes):
    tokenizer = tiny_tokenizer(TINY[kind][0])
    tiny_model(kind, tokenizer, **TINY[kind][1] | changes).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


class Plain:
    """transformers as its manual has it: one sentence at a time, with every layer."""

    def __init__(self, model, tokenizer):
        self.whole, self.tokenizer = model, tokenizer
        self.model = model.get_encoder() if model.config.is_encoder_decoder else model

    @classmethod
    def load(cls, name, **options):
        model = transformers.AutoModel.from_pretrained(name, dtype=torch.float32)
        return cls(model, transformers.AutoTokenizer.from_pretrained(name, **options))

    @torch.no_grad()
    def states(self, ids, **inputs):
        tensors = {name: torch.tensor([values]) for name, values in inputs.items()}
        output = self.model(input_ids=torch.tensor([ids]), output_hidden_states=True, **tensors)
        return [state[0].numpy() for state in output.hidden_states]

    def pieces(self, words):
        """The ids, and the word of each. The unknown piece stands in for a word that has none."""
        tokenizer = self.tokenizer
        splitter = tokenizer.backend_tokenizer.pre_tokenizer
        if isinstance(splitter, pre_tokenizers.ByteLevel):
            splitter.add_prefix_space = True
        encoded = tokenizer(words, is_split_into_words=True, split_special_tokens=True)
        ids, owners = list(encoded["input_ids"]), encoded.word_ids()
        opening = tokenizer(["a"], is_split_into_words=True).word_ids().index(0)
        for word in range(len(words)):
            if word not in owners:
                place = len(owners) - owners[::-1].index(word - 1) if word else opening
                ids.insert(place, tokenizer.unk_token_id)
                owners.insert(place, word)
        return ids, owners

    def rows(self, sentences, pooling="mean"):
        """Each layer's rows."""
        pool = {"mean": lambda x: x.mean(axis=0), "first": lambda x: x[0], "last": lambda x: x[-1]}
        by_sentence = []
        for words in sentences:
            ids, owners = self.pieces(words)
            places = [np.array(owners) == word for word in range(len(words))]
            by_sentence.append([[pool[pooling](s[p]) for p in places] for s in self.states(ids)])
        return [np.concatenate(layer) for layer in zip(*by_sentence, strict=True)]


def assert_rows(features, expected, layers=None, within=1e-4):
    """Each stored row is within a share of its norm."""
    assert features.layers == list(range(len(expected)) if layers is None else layers)
    for layer in features.layers:
        found, wanted = features.layer(layer).compute(), np.asarray(expected[layer])
        assert found.shape == wanted.shape
        errors = np.linalg.norm(found - wanted, axis=1) / np.linalg.norm(wanted, axis=1)
        assert errors.max() < within, f"layer {layer}, row {errors.argmax()}"


def written_corpus(path, tokens):
    """One CoNLL-U sentence. A token is "word", "glued+", or "del=de el" for a multiword token."""
    lines, number = [], 1
    for token in tokens:
        surface, _, words = token.removesuffix("+").partition("=")
        misc, forms = "SpaceAfter=No" if token.endswith("+") else "_", words.split()
        ids = f"{number}-{number + len(forms) - 1}" if forms else number
        lines.append("\t".join([str(ids), surface, *"_" * 7, misc]))
        lines += ["\t".join([str(number + n), form, *"_" * 8]) for n, form in enumerate(forms)]
        number += len(forms) or 1
    path.write_text("\n".join(lines) + "\n\n", encoding="utf-8")
    return path
