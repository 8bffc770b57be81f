"""Pretrained sentence encoders from Hugging Face Transformers, with their tokenizers."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from sdkt_plugin.api.episode import send
from sdkt_plugin.backbones.hf_sentence_files import read_sentence_recipe
from sdkt_plugin.backbones.hf_weights import (
    TransformersBackbone,
    from_pretrained,
    load_model,
    model_of_config,
    plain_config,
    require_loaded,
)
from sdkt_plugin.backbones.names import MIDDLE
from sdkt_plugin.backbones.pretrained import import_hub
from sdkt_plugin.backbones.recording import Samples
from sdkt_plugin.base.modes import evaluating

PADDING = -1
"""What follows a text's tokens in an item. No token has this id, so it needs no mask beside it."""
MOST_TOKENS = 512
"""Every item is as long as the longest may be, so an encoder of whole books is held to this."""

_PROBE_TEXT = "Is  this the Café's 2nd e-mail?\nYes!"
_MOST_CHARACTERS_A_TOKEN = 64
_MOST_TOKENS_A_BATCH = 1024
# Below this a pass through the network costs little more than its overhead, so padding is free.
_FEWEST_TOKENS_A_BATCH = 128
_SHORTEST_SHARE_IN_A_BATCH = 0.85
# The length of the middle layer's vector, beside the last layer's of 1. Longer, it gains no more on
# intents, and costs accuracy on broad topics.
_MIDDLE_WEIGHT = 0.7


class Tokenizer:
    """Turns a text into the padded token ids that one sentence encoder takes.

    Attributes:
        definition: the content of a `tokenizer.json`, which needs no other file.
        length: the most tokens of a text, and the length of every item.
        prefix: what the encoder was trained to find before each text.
        lower_case: whether a text is put in lower case first.
    """

    def __init__(
        self, *, definition: dict[str, Any], length: int, prefix: str, lower_case: bool
    ) -> None:
        self.definition = definition
        self.length = length
        self.prefix = prefix
        self.lower_case = lower_case
        self._backend = import_hub("tokenizers").Tokenizer.from_str(json.dumps(definition))

    def encode(self, text: str, most_tokens: int) -> tuple[Tensor, bool]:
        """Return a text's ids as int32 `(length,)`, and whether it was cut to `most_tokens`."""
        start = text[: _MOST_CHARACTERS_A_TOKEN * most_tokens]
        tokens = self._backend.encode(
            start.lower() if self.lower_case else start, add_special_tokens=False
        )
        room = most_tokens - self._backend.num_special_tokens_to_add(False)
        was_cut = len(tokens) > room or len(start) < len(text)
        tokens.truncate(room)
        ids = self._backend.post_process(tokens).ids
        item = torch.full((self.length,), PADDING, dtype=torch.int32)
        item[: len(ids)] = torch.tensor(ids)
        return item, was_cut

    def decode(self, item: Tensor) -> str:
        """Return the text of an item, as far as its tokens tell."""
        return self._backend.decode(item[item != PADDING].tolist())


class SentenceEncoder(TransformersBackbone):
    """A Transformers text model, pooled and normalised as sentence-transformers does it.

    `hf:SOURCE+middle` joins the mean of the middle layer's tokens to its features. The last layer
    is trained to say what a text is about, while the middle one keeps more of how it is worded.

    Attributes:
        tokenizer: makes its inputs. It is part of the `description`, and so is stored.
    """

    example_model = "hf:sentence-transformers/all-MiniLM-L6-v2"

    def __init__(self, source: str, *arguments: Any, **settings: Any) -> None:
        self._joins_middle = source.endswith(MIDDLE)
        super().__init__(source.removesuffix(MIDDLE), *arguments, **settings)

    def load_and_describe(self, source: str) -> tuple[nn.Module, dict[str, Any]]:
        model, missing = load_model(source)
        if model.main_input_name != "input_ids" or model.config.is_encoder_decoder:
            raise NotImplementedError(f"{model.config.model_type} is no encoder of texts")
        recipe = read_sentence_recipe(source)
        theirs = from_pretrained(import_hub("transformers").AutoTokenizer, source, _knows_words)
        if not _knows_words(theirs):
            raise NotImplementedError("the files of its tokenizer are missing")
        limits = [
            recipe.length or theirs.model_max_length,
            getattr(model.config, "max_position_embeddings", MOST_TOKENS),
            MOST_TOKENS,
        ]
        definition = json.loads(theirs.backend_tokenizer.to_str())
        tokenizer: dict[str, Any] = {
            "definition": definition | {"padding": None, "truncation": None},
            "length": min(limits),
            "prefix": recipe.prefix,
            "lower_case": recipe.lower_case,
        }
        _require_same_tokens(Tokenizer(**tokenizer), theirs)
        architecture: dict[str, Any] = {
            "config": plain_config(model),
            "pooling": recipe.pooling,
            "normalises": recipe.normalises,
        }
        if self._joins_middle:
            layer = model.config.num_hidden_layers // 2
            architecture["middle"] = {"layer": layer, "weight": _MIDDLE_WEIGHT}
        trunk = _PooledText(model, architecture)
        require_loaded(trunk.model, missing)
        return trunk, {"architecture": architecture, "tokenizer": tokenizer}

    @staticmethod
    def rebuild(architecture: Any) -> nn.Module:
        return _PooledText(model_of_config(architecture["config"]), architecture)

    def prepare_inputs(self) -> tuple[int, ...]:
        self.tokenizer = Tokenizer(**self.description["tokenizer"])
        return (self.tokenizer.length,)

    def probe_input(self) -> Tensor:
        return self.tokenizer.encode(_PROBE_TEXT, self.tokenizer.length)[0][None]

    def trunk_samples(self) -> Samples:
        padded = self.probe_input()
        text = padded[padded != PADDING][None]
        shorter = text.where(torch.arange(text.shape[1]) < 3, PADDING)
        pair = torch.cat([text, shorter])
        checked = [pair, text, text[:, :1]]
        return Samples(traced=pair, checked=checked, most_tokens=self.tokenizer.length)

    def trunk_features(self, inputs: Tensor) -> Tensor:
        if torch.compiler.is_exporting():  # A graph cannot sort its texts into several batches.
            return self.trunk(_cut_to_the_longest(inputs))
        lengths, order = (inputs != PADDING).sum(1).clamp_min(1).sort(descending=True, stable=True)
        batches = _batches_of_like_length(lengths.tolist())
        features = [self.trunk(inputs[order[rows], :longest]) for rows, longest in batches]
        return torch.cat(features)[order.argsort()]

    def are_trunk_features(self, inputs: Tensor) -> bool:
        return inputs.is_floating_point()

    @property
    def _can_be_cached(self) -> bool:
        return self.frozen

    def _frozen_features(self, inputs: Tensor) -> Tensor:
        with evaluating(self):  # The more texts are sorted together, the less padding is left.
            return self.trunk_features(send(inputs, self._device))


def _cut_to_the_longest(ids: Tensor) -> Tensor:
    """Drop the padding that all texts have, in a way that the exporter can trace."""
    # A length of 1 would broadcast, so the exporter must know that it never occurs.
    longest = (ids != PADDING).sum(1).max().clamp_min(2).item()
    torch._check(longest >= 2)
    torch._check(longest <= ids.shape[1])
    return ids[:, :longest]


def _batches_of_like_length(lengths: Sequence[int]) -> Iterator[tuple[slice, int]]:
    """Cut falling `lengths` into batches, and yield the positions and the longest of each."""
    start = 0
    for position, length in enumerate(lengths):
        tokens = (position - start) * lengths[start]
        is_too_short = length < _SHORTEST_SHARE_IN_A_BATCH * lengths[start]
        if tokens >= _MOST_TOKENS_A_BATCH or (is_too_short and tokens >= _FEWEST_TOKENS_A_BATCH):
            yield slice(start, position), lengths[start]
            start = position
    yield slice(start, None), lengths[start]


def _require_same_tokens(ours: Tokenizer, theirs: Any) -> None:
    """Refuse a tokenizer whose class does more in Python than its `tokenizer.json` says."""
    text = _PROBE_TEXT.lower() if ours.lower_case else _PROBE_TEXT
    wanted = theirs(text, truncation=True, max_length=ours.length)["input_ids"]
    item, _ = ours.encode(text, ours.length)
    if item[item != PADDING].tolist() != wanted:
        raise NotImplementedError("its tokenizer cannot be stored as a tokenizer.json")


def _knows_words(tokenizer: Any) -> bool:
    """Where it finds no files, Transformers makes a tokenizer of only the special tokens."""
    return len(tokenizer) > 2 * len(tokenizer.all_special_ids)


class _PooledText(nn.Module):
    """Maps token ids `(texts, tokens)`, padded with `PADDING`, to one vector for each text.

    Args:
        model: the Transformers network.
        architecture: its `pooling`, whether it `normalises`, and perhaps the `layer` and the
            `weight` of a `middle` layer whose mean token follows the pooled vector.
    """

    def __init__(self, model: Any, architecture: Mapping[str, Any]) -> None:
        super().__init__()
        self.model = model
        self.pooling = architecture["pooling"]
        self.normalises = architecture["normalises"]
        self.middle = architecture.get("middle")
        if getattr(model, "pooler", None) is not None:  # No sentence encoder reads it.
            model.pooler = None

    def forward(self, ids: Tensor) -> Tensor:
        is_token = ids != PADDING
        # Some models find the positions of the tokens from their own id for padding.
        padded = ids.long().where(is_token, self.model.config.pad_token_id or 0)
        output = self.model(
            input_ids=padded,
            attention_mask=is_token.long(),
            output_hidden_states=self.middle is not None,
        )
        pooled = _pool(output.last_hidden_state, is_token, self.pooling)
        if self.middle is None:
            return normalize(pooled, dim=1) if self.normalises else pooled
        middle = _pool(output.hidden_states[self.middle["layer"]], is_token, "mean")
        parts = [normalize(pooled, dim=1), self.middle["weight"] * normalize(middle, dim=1)]
        return torch.cat(parts, dim=1)


def _pool(tokens: Tensor, is_token: Tensor, pooling: str) -> Tensor:
    """Make one vector `(texts, d)` of those `tokens` `(texts, tokens, d)` that are no padding."""
    counts = is_token.sum(1, keepdim=True).clamp_min(1)
    if pooling == "cls":
        return tokens[:, 0]
    if pooling == "lasttoken":
        return tokens.take_along_dim(counts[..., None] - 1, dim=1)[:, 0]
    if pooling == "max":
        return tokens.masked_fill(~is_token[..., None], -torch.inf).amax(1)
    return (tokens * is_token[..., None]).sum(1) / counts
